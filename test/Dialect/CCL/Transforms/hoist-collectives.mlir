// RUN: ccl-opt %s --ccl-hoist-collectives | FileCheck %s
// RUN: ccl-opt %s --ccl-hoist-collectives=max-extra-bytes=0 | FileCheck %s --check-prefix=TIGHT

// CHECK-LABEL: @invariant
// CHECK: ccl.allgather
// CHECK-NEXT: scf.for
// CHECK-NEXT: scf.for
// CHECK-NEXT: ccl.allreduce sum
// CHECK-NEXT: ccl.allreduce max {{.*}}pinned
// TIGHT-LABEL: @invariant
// TIGHT: scf.for
// TIGHT: ccl.allgather
func.func @invariant(%x: tensor<4xf32>, %n: index {ccl.uniform}) {
  %zero = arith.constant 0 : index
  scf.for %i = %zero to %n step %n {
    scf.for %j = %zero to %n step %n {
      %all = ccl.allgather %x axis 0 : tensor<4xf32> -> tensor<8xf32>
      %varying = ccl.allreduce sum %j : index
      %pinned = ccl.allreduce max %n {pinned} : index
    }
  }
  return
}

// A peer may be waiting in its send for the receive in the first trip.
// CHECK-LABEL: @behind_a_message
// CHECK: ccl.recv
// CHECK-NEXT: ccl.allreduce
func.func @behind_a_message(%x: f32, %n: index {ccl.uniform}) {
  %zero = arith.constant 0 : index
  scf.for %i = %zero to %n step %n {
    %y = ccl.recv from 0 : f32
    %sum = ccl.allreduce sum %x : f32
  }
  return
}

// CHECK-LABEL: @trips_may_differ
// CHECK: scf.for
// CHECK-NEXT: ccl.allreduce
func.func @trips_may_differ(%x: f32, %n: index) {
  %zero = arith.constant 0 : index
  scf.for %i = %zero to %n step %n {
    %sum = ccl.allreduce sum %x : f32
  }
  return
}
