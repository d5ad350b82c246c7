// RUN: ccl-opt %s --ccl-claim-tensors | FileCheck %s
// RUN: ccl-opt %s --ccl-claim-tensors --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   | FileCheck %s --check-prefix=BUFFER

// CHECK-COUNT-2: ccl.claim
// CHECK-NEXT: return %{{.*}}, %{{.*}}, %arg0
// BUFFER: memref.alloc
// BUFFER: memref.alloc
// BUFFER: memref.copy
// BUFFER-NOT: ccl.claim
func.func private @results(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %fresh = bufferization.alloc_tensor() : tensor<2xf32>
  %y = ccl.permute_into ins(%x : tensor<2xf32>) outs(%fresh : tensor<2xf32>) shift 1 -> tensor<2xf32>
  return %y, %y, %x : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}
