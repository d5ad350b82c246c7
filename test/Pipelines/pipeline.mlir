// RUN: ccl-opt %s --ccl-pipeline=world-size=2 | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc
// RUN: ccl-opt %s --ccl-pipeline="world-size=2 opt-level=0" | FileCheck %s --check-prefix=PLAIN
// RUN: ccl-opt %s --ccl-pipeline="world-size=2 report" -o /dev/null 2>&1 | FileCheck %s --check-prefix=REPORT

// CHECK: call @cclrt_site_run
// CHECK-NOT: call @cclrt_site_run
// PLAIN-COUNT-2: call @cclrt_site_run
// REPORT: before: collectives 2, bytes 48, peak memory 48
// REPORT: after: collectives 1, bytes 48, peak memory 48
// REPORT: planned: collectives 1, bytes 48, arena 0
func.func @main(%x: !pytree.list<tensor<4xf32>>, %y: tensor<8xf32>)
    -> (!pytree.list<tensor<4xf32>>, tensor<8xf32>) {
  %a = ccl.allreduce sum %x : !pytree.list<tensor<4xf32>>
  %b = ccl.allreduce sum %y : tensor<8xf32>
  return %a, %b : !pytree.list<tensor<4xf32>>, tensor<8xf32>
}
