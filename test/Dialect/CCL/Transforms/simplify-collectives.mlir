// RUN: ccl-opt %s --ccl-simplify-collectives | FileCheck %s --implicit-check-not='= ccl.'

!whole = tensor<8xf32>
!piece = tensor<4xf32>

module attributes {ccl.world_size = 2} {
  // CHECK-LABEL: @unused
  // CHECK: = ccl.allreduce sum %arg1 : i32
  // CHECK: = ccl.allreduce max %arg0 {pinned}
  // CHECK: = ccl.allreduce min
  func.func @unused(%x: f32, %n: i32, %flag: i1) -> i32 {
    %a, %b = ccl.allreduce sum %x, %n : f32, i32
    %c = ccl.permute %a shift 1 : f32
    %d = ccl.allreduce max %x {pinned} : f32
    // This one may have a counterpart on other ranks.
    scf.if %flag {
      %e = ccl.allreduce min %x : f32
    }
    return %b : i32
  }

  // CHECK-LABEL: @groups_of_one
  // CHECK-NEXT: return %arg0
  func.func @groups_of_one(%x: !whole) -> !whole {
    %y = ccl.allgather %x axis 0 groups [[0], [1]] : !whole -> !whole
    return %y : !whole
  }

  // CHECK-LABEL: @equal_bits
  // CHECK: %[[SUM:.*]]:2 = ccl.allreduce
  // CHECK: %[[INTEGER:.*]] = arith.addi
  // CHECK: %[[KEPT:.*]]:2 = ccl.broadcast %{{.*}}, %arg2
  // CHECK: return %[[INTEGER]], %[[SUM]]#1, %[[KEPT]]#0, %[[KEPT]]#1
  func.func @equal_bits(%n: i32, %x: f32, %promised: i32 {ccl.uniform}) -> (i32, f32, f32, i32) {
    %count, %sum = ccl.allreduce sum %n, %x : i32, f32
    %one = arith.constant 1 : i32
    %integer = arith.addi %count, %one : i32
    %float = arith.addf %sum, %sum : f32
    %a, %b, %c, %d = ccl.broadcast %integer, %sum, %float, %promised root 1 : i32, f32, f32, i32
    return %a, %b, %c, %d : i32, f32, f32, i32
  }

  // CHECK-LABEL: @duplicates
  // CHECK: %[[SUM:.*]] = ccl.allreduce sum
  // CHECK: %[[MAX:.*]] = ccl.allreduce max
  // CHECK: return %[[SUM]], %[[MAX]], %[[SUM]]
  func.func @duplicates(%x: !whole) -> (!whole, !whole, !whole) {
    %a = ccl.allreduce sum %x : !whole
    %b = ccl.allreduce max %x : !whole
    %c = ccl.allreduce sum %x : !whole
    return %a, %b, %c : !whole, !whole, !whole
  }

  // CHECK-LABEL: @pairs
  // CHECK: %[[A:.*]] = ccl.reduce_scatter avg %arg0 axis 0
  // CHECK: %[[B:.*]] = ccl.allreduce max %arg0
  // CHECK: return %[[A]], %[[B]], %arg1
  func.func @pairs(%x: !whole, %own: !piece) -> (!piece, !whole, !piece) {
    %mean = ccl.allreduce avg %x : !whole
    %a = ccl.piece %mean axis 0 : !whole -> !piece
    %part = ccl.reduce_scatter max %x axis 0 : !whole -> !piece
    %b = ccl.allgather %part axis 0 : !piece -> !whole
    %all = ccl.allgather %own axis 0 : !piece -> !whole
    %c = ccl.piece %all axis 0 : !whole -> !piece
    return %a, %b, %c : !piece, !whole, !piece
  }

  // CHECK-LABEL: @reassociation
  // CHECK: %[[SUM:.*]] = arith.addf %arg0, %arg1
  // CHECK: = ccl.allreduce sum %[[SUM]]
  // CHECK: = ccl.allreduce sum %arg2
  func.func @reassociation(%x: f32, %y: f32, %z: f32) -> f32 {
    %a = ccl.allreduce sum %x : f32
    %b = ccl.allreduce sum %y : f32
    %allowed = arith.addf %a, %b fastmath<reassoc> : f32
    %c = ccl.allreduce sum %z : f32
    %strict = arith.addf %allowed, %c : f32
    return %strict : f32
  }
}
