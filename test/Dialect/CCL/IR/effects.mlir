// RUN: ccl-opt %s --canonicalize --cse --control-flow-sink --loop-invariant-code-motion | FileCheck %s

// No upstream pass may drop, merge or sink a collective. A piece is pure.
// CHECK-LABEL: @kept
// CHECK-COUNT-3: ccl.allreduce
// CHECK-NOT: ccl.piece
// CHECK: arith.select
func.func @kept(%x: tensor<2xi32>, %first: i1) -> tensor<2xi32> {
  %unused = ccl.allreduce sum %x : tensor<2xi32>
  %twin = ccl.allreduce sum %x : tensor<2xi32>
  %sum = ccl.allreduce sum %x : tensor<2xi32>
  %piece = ccl.piece %x axis 0 : tensor<2xi32> -> tensor<?xi32>
  %y = scf.if %first -> tensor<2xi32> {
    scf.yield %sum : tensor<2xi32>
  } else {
    scf.yield %x : tensor<2xi32>
  }
  return %y : tensor<2xi32>
}

// CHECK-LABEL: @not_sunk
// CHECK: ccl.allreduce
// CHECK-NEXT: scf.if
func.func @not_sunk(%x: i32, %first: i1, %out: memref<i32>) {
  %sum = ccl.allreduce sum %x : i32
  scf.if %first {
    memref.store %sum, %out[] : memref<i32>
  }
  return
}
