// RUN: ccl-opt %s --split-input-file | ccl-opt --split-input-file | FileCheck %s
// RUN: ccl-opt %s --split-input-file --mlir-print-op-generic | ccl-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @reductions
func.func @reductions(%x: tensor<8xf32>, %count: i64) {
  // CHECK: ccl.allreduce min %arg0, %arg1 : tensor<8xf32>, i64
  %a, %b = ccl.allreduce min %x, %count : tensor<8xf32>, i64
  // CHECK: ccl.reduce max %arg0 root 1 {pinned} : tensor<8xf32>
  %c = ccl.reduce max %x root 1 {pinned} : tensor<8xf32>
  // CHECK: ccl.reduce_scatter avg %arg0 axis 0 : tensor<8xf32> -> tensor<2xf32>
  %d = ccl.reduce_scatter avg %x axis 0 : tensor<8xf32> -> tensor<2xf32>
  return
}

// -----

// CHECK-LABEL: @pieces
func.func @pieces(%x: tensor<8x2xf32>, %u: tensor<?xi8>, %counts: tensor<4xindex>) {
  // CHECK: ccl.scatter %arg0 root 0 axis 0 : tensor<8x2xf32> -> tensor<2x2xf32>
  %a = ccl.scatter %x root 0 axis 0 : tensor<8x2xf32> -> tensor<2x2xf32>
  // CHECK: ccl.gather %arg0 root 0 axis 1 : tensor<8x2xf32> -> tensor<8x8xf32>
  %b = ccl.gather %x root 0 axis 1 : tensor<8x2xf32> -> tensor<8x8xf32>
  // CHECK: ccl.allgather %arg1 axis 0 uneven : tensor<?xi8> -> tensor<?xi8>
  %c = ccl.allgather %u axis 0 uneven : tensor<?xi8> -> tensor<?xi8>
  // CHECK: ccl.alltoall %arg0 split 0 concat 1 : tensor<8x2xf32> -> tensor<2x8xf32>
  %d = ccl.alltoall %x split 0 concat 1 : tensor<8x2xf32> -> tensor<2x8xf32>
  // CHECK: ccl.alltoall %arg1 split 0 concat 0 uneven sizes %arg2 : tensor<?xi8> -> tensor<?xi8>
  %e = ccl.alltoall %u split 0 concat 0 sizes %counts uneven : tensor<?xi8> -> tensor<?xi8>
  // CHECK: ccl.piece %arg1 axis 0 sizes %arg2 : tensor<?xi8> -> tensor<?xi8>
  %f = ccl.piece %u axis 0 sizes %counts : tensor<?xi8> -> tensor<?xi8>
  return
}

// -----

// CHECK-LABEL: @groups_and_peers
func.func @groups_and_peers(%x: tensor<8xf32>, %peer: index) {
  // CHECK: ccl.rank groups mesh [2, 2] axes [1]
  %rank = ccl.rank groups mesh [2, 2] axes [1]
  // CHECK: ccl.size{{$}}
  %size = ccl.size
  // CHECK: ccl.broadcast %arg0 root %arg1 groups {{\[}}[0, 1], [3, 2]] : tensor<8xf32>
  %a = ccl.broadcast %x root %peer groups [[0, 1], [3, 2]] : tensor<8xf32>
  // CHECK: ccl.permute %arg0 pairs {{\[}}[0, 1], [1, 2]] : tensor<8xf32>
  %b = ccl.permute %x pairs [[0, 1], [1, 2]] : tensor<8xf32>
  // CHECK: ccl.permute %arg0 shift -1 wrap : tensor<8xf32>
  %c = ccl.permute %x shift -1 wrap : tensor<8xf32>
  // CHECK: ccl.send %arg0 to %arg1 : tensor<8xf32>
  ccl.send %x to %peer : tensor<8xf32>
  // CHECK: ccl.recv from 1 : tensor<?xf32>
  %d = ccl.recv from 1 : tensor<?xf32>
  // CHECK: ccl.barrier{{$}}
  ccl.barrier
  return
}

// -----

// CHECK-LABEL: @destinations
func.func @destinations(%x: tensor<8xf32>, %whole: memref<8xf32>, %piece: memref<2xf32>) {
  // CHECK: ccl.allreduce_into sum ins(%arg0 : tensor<8xf32>) outs(%arg0 : tensor<8xf32>) -> tensor<8xf32>
  %a = ccl.allreduce_into sum ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  // CHECK: ccl.scatter_into ins(%arg1 : memref<8xf32>) outs(%arg2 : memref<2xf32>) root 0 axis 0
  ccl.scatter_into ins(%whole : memref<8xf32>) outs(%piece : memref<2xf32>) root 0 axis 0
  // CHECK: %[[TOKEN:.*]] = ccl.allgather_into {{.*}} axis 0 -> !ccl.token
  %token = ccl.allgather_into ins(%piece : memref<2xf32>) outs(%whole : memref<8xf32>) axis 0 -> !ccl.token
  // CHECK: ccl.wait %[[TOKEN]], %arg2, %arg1 : memref<2xf32>, memref<8xf32>
  ccl.wait %token, %piece, %whole : memref<2xf32>, memref<8xf32>
  return
}
