// RUN: ccl-opt %s --split-input-file --convert-ccl-to-runtime --verify-diagnostics | FileCheck %s
// RUN: ccl-opt %s --split-input-file --convert-ccl-to-runtime --convert-scf-to-cf --ccl-propagate-errors \
// RUN:   --verify-diagnostics | FileCheck %s --check-prefix=RETURN --implicit-check-not=cf.assert

// The runtime finds both buffers by itself, so the call stores no words.
// CHECK-LABEL: func.func @main(%arg0: !llvm.ptr, %arg1: !llvm.ptr) -> i32
// CHECK-NOT: llvm.store
// CHECK: call @cclrt_site_run(%arg0,
// CHECK: cf.assert
// CHECK: llvm.mlir.global external constant @ccl_manifest
// CHECK-SAME: \22destinations\22:{{\[\[}}0,\22arena\22,64]],\22kind\22:\22allreduce\22
// CHECK-SAME: \22sources\22:{{\[\[}}0,\22word\22,0]]
// RETURN: cf.cond_br %{{.*}}, ^bb1, ^bb2
// RETURN: ^bb2:
// RETURN-NEXT: arith.constant 1 : i32
func.func @main(%x: memref<4xf32>) {
  %sum = ccl.arena 64 : memref<4xf32>
  ccl.allreduce_into sum ins(%x : memref<4xf32>) outs(%sum : memref<4xf32>)
  return
}

// -----

func.func private @too_early(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected memrefs: run --ccl-legalize-to-dps and bufferize first}}
  %sum = ccl.allreduce sum %x : tensor<4xf32>
  return
}
