// RUN: ccl-opt %s --ccl-results-to-arguments | FileCheck %s

// CHECK-LABEL: @make(%arg0: memref<4xf32>, %arg1: memref<4xf32>) -> memref<4xf32>
// CHECK-NEXT: return %arg0
func.func private @make(%view: memref<4xf32>) -> (memref<4xf32>, memref<4xf32>) {
  %fresh = memref.alloc() : memref<4xf32>
  return %fresh, %view : memref<4xf32>, memref<4xf32>
}

// CHECK-LABEL: @main(%arg0: memref<4xf32>, %arg1: memref<4xf32> {ccl.result = 0 : i64}, %arg2: memref<4xf32> {ccl.result = 1 : i64})
// CHECK-NEXT: %[[VIEW:.*]] = call @make(%arg0, %arg1)
// CHECK-NEXT: memref.copy %[[VIEW]], %arg2
func.func @main(%x: memref<4xf32>) -> (memref<4xf32>, memref<4xf32>) {
  %fresh, %view = func.call @make(%x) : (memref<4xf32>) -> (memref<4xf32>, memref<4xf32>)
  return %fresh, %view : memref<4xf32>, memref<4xf32>
}
