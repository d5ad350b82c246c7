// RUN: ccl-opt %s --ccl-set-target | FileCheck %s
// RUN: not ccl-opt %s --ccl-set-target=world-size=2 2>&1 | FileCheck %s --check-prefix=WRONG

// CHECK: ccl.world_size = 3
// CHECK: arith.constant 3 : index
// CHECK: ccl.size groups
// WRONG: expected groups that list all 2 ranks, got 3
func.func @main() -> (index, index) {
  %world = ccl.size
  %group = ccl.size groups [[0], [1, 2]]
  return %world, %group : index, index
}
