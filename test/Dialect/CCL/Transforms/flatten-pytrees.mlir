// RUN: ccl-opt %s --ccl-flatten-pytrees | FileCheck %s --implicit-check-not=pytree

!pair = !pytree.tuple<f32, i32>
!tree = !pytree.dict<"n": !pytree.none, "p": !pair, "w": tensor<4xf32>>

// CHECK-LABEL: @entry(%arg0: f32 {ccl.uniform}, %arg1: i32 {ccl.uniform}, %arg2: tensor<4xf32> {ccl.uniform}) -> (i32, f32, i32)
// CHECK-SAME: ccl.argument_trees = "[{\22dict\22:{\22n\22:null,\22p\22:{\22tuple\22:[\22*\22,\22*\22]},\22w\22:\22*\22}}]"
func.func @entry(%x: !tree {ccl.uniform}) -> (i32, !pair) {
  // CHECK: %[[SUM:.*]]:3 = ccl.allreduce sum %arg0, %arg1, %arg2 {structure =
  %sum = ccl.allreduce sum %x : !tree
  %pair = pytree.get %sum["p"] : !tree
  %count = pytree.get %pair[1] : !pair
  // CHECK: %[[CALL:.*]]:2 = call @structured(%[[SUM]]#0, %[[SUM]]#1, %[[SUM]]#1)
  %result = func.call @structured(%pair, %count) : (!pair, i32) -> !pair
  // CHECK: return %[[SUM]]#1, %[[CALL]]#0, %[[CALL]]#1
  return %count, %result : i32, !pair
}

// CHECK-LABEL: private @structured
func.func private @structured(%start: !pair, %n: i32) -> !pair {
  // CHECK: scf.for {{.*}} -> (f32, i32)
  %looped = scf.for %i = %n to %n step %n iter_args(%carried = %start) -> !pair : i32 {
    %more = arith.cmpi eq, %i, %n : i32
    // CHECK: scf.while {{.*}} : (f32, i32) -> (f32, i32)
    %last = scf.while (%before = %carried) : (!pair) -> !pair {
      scf.condition(%more) %before : !pair
    } do {
    ^bb0(%after: !pair):
      // CHECK-COUNT-2: arith.select
      %chosen = arith.select %more, %after, %start : !pair
      scf.yield %chosen : !pair
    }
    scf.yield %last : !pair
  }
  return %looped : !pair
}

// CHECK-LABEL: @blocks
func.func private @blocks(%a: !pair, %b: !pair, %flag: i1, %n: i32) -> !pair {
  // CHECK: cf.cond_br %arg4, ^bb2(%arg0, %arg1 : f32, i32), ^bb1
  cf.cond_br %flag, ^end(%a : !pair), ^choose
^choose:
  // CHECK: default: ^bb2(%arg0, %arg1 : f32, i32),
  // CHECK: 7: ^bb2(%arg2, %arg3 : f32, i32)
  cf.switch %n : i32, [default: ^end(%a : !pair), 7: ^end(%b : !pair)]
^end(%result: !pair):
  return %result : !pair
}

// CHECK-LABEL: @no_leaves() {
// CHECK-NEXT: return
func.func private @no_leaves(%x: !pytree.dict<>) -> !pytree.dict<> {
  %y = ccl.broadcast %x root 0 : !pytree.dict<>
  return %y : !pytree.dict<>
}
