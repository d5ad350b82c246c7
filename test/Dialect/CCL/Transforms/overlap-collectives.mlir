// RUN: ccl-opt %s --ccl-overlap-collectives=min-bytes=0 | FileCheck %s
// RUN: ccl-opt %s --ccl-overlap-collectives="min-bytes=0 max-extra-bytes=0" | FileCheck %s --check-prefix=TIGHT

!m = memref<64xf32>

// CHECK-LABEL: @around_compute
// CHECK: linalg.abs
// CHECK-NEXT: memref.alloc
// CHECK-NEXT: %[[TOKEN:.*]] = ccl.allreduce_into
// CHECK-NEXT: linalg.exp
// CHECK-NEXT: linalg.log
// CHECK-NEXT: ccl.wait %[[TOKEN]]
// CHECK-NEXT: linalg.copy
// TIGHT-LABEL: @around_compute
// TIGHT: linalg.exp
// TIGHT: ccl.allreduce_into
func.func @around_compute(%x: !m, %y: !m) {
  %temporary = memref.alloc() : !m
  linalg.abs ins(%y : !m) outs(%x : !m)
  linalg.exp ins(%x : !m) outs(%temporary : !m)
  %sum = memref.alloc() : !m
  ccl.allreduce_into sum ins(%x : !m) outs(%sum : !m)
  linalg.log ins(%x : !m) outs(%y : !m)
  linalg.copy ins(%sum : !m) outs(%y : !m)
  return
}

// CHECK-LABEL: @pinned
// CHECK-NOT: ccl.wait
func.func @pinned(%x: !m, %y: !m) {
  ccl.allreduce_into sum ins(%x : !m) outs(%x : !m) {pinned}
  linalg.abs ins(%y : !m) outs(%y : !m)
  return
}

// The arguments of a private function may be one buffer.
// CHECK-LABEL: @may_alias
// CHECK-NOT: ccl.wait
func.func private @may_alias(%x: !m, %y: !m) {
  ccl.allreduce_into sum ins(%x : !m) outs(%x : !m)
  linalg.abs ins(%y : !m) outs(%y : !m)
  return
}
