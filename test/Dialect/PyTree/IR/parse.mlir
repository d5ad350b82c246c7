// RUN: ccl-opt %s | ccl-opt | FileCheck %s

!list = !pytree.list<tensor<4xf32>, i64>
!layer = !pytree.dict<"a.b/\22": !pytree.tuple<>, "bias": !pytree.none, "w": !list>

// CHECK-LABEL: @trees
func.func @trees(%w: !list) -> i64 {
  // CHECK: pytree.make : !pytree.none
  %none = pytree.make : !pytree.none
  %empty = pytree.make : !pytree.tuple<>
  // CHECK: pytree.make %{{.*}}, %{{.*}}, %arg0 : !pytree.dict<"a.b/\22": !pytree.tuple<>, "bias": !pytree.none, "w": !pytree.list<tensor<4xf32>, i64>>
  %tree = pytree.make %empty, %none, %w : !layer
  // CHECK: pytree.get %{{.*}}["w", 1] :
  %leaf = pytree.get %tree["w", 1] : !layer
  return %leaf : i64
}
