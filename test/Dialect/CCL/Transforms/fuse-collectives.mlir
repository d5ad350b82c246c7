// RUN: ccl-opt %s --ccl-fuse-collectives | FileCheck %s
// RUN: ccl-opt %s --ccl-fuse-collectives=max-bucket-bytes=20 | FileCheck %s --check-prefix=SMALL
// RUN: ccl-opt %s --ccl-fuse-collectives --remarks-filter=ccl -o /dev/null 2>&1 | FileCheck %s --check-prefix=REMARK

!t = tensor<4xf32>

// Two chains, one after the other, go level by level.
// CHECK-LABEL: @indirect_dependences
// CHECK-NEXT: %[[FIRST:.*]]:2 = ccl.allreduce sum %arg0, %arg1
// CHECK-NEXT: %[[A:.*]] = arith.negf %[[FIRST]]#0
// CHECK-NEXT: %[[B:.*]] = arith.negf %[[FIRST]]#1
// CHECK-NEXT: ccl.allreduce sum %[[A]], %[[B]]
// SMALL-LABEL: @indirect_dependences
// SMALL-COUNT-4: ccl.allreduce
// REMARK-DAG: it depends on the result of an earlier collective
// REMARK-DAG: fused 2 collectives into one
// REMARK-DAG: it is pinned
func.func @indirect_dependences(%x: !t, %y: !t) -> (!t, !t) {
  %a = ccl.allreduce sum %x : !t
  %b = arith.negf %a : !t
  %c = ccl.allreduce sum %b : !t
  %d = ccl.allreduce sum %y : !t
  %e = arith.negf %d : !t
  %f = ccl.allreduce sum %e : !t
  return %c, %f : !t, !t
}

// CHECK-LABEL: @across_types
// CHECK-NEXT: ccl.broadcast %arg1, %arg2, %arg0 root 0 : f64, tensor<1xf16>, tensor<3xi8>
// CHECK-NEXT: ccl.broadcast %arg0 root 1
func.func @across_types(%x: tensor<3xi8>, %y: f64, %z: tensor<1xf16>) {
  %a = ccl.broadcast %x root 0 : tensor<3xi8>
  %b = ccl.broadcast %y root 0 : f64
  %other = ccl.broadcast %x root 1 : tensor<3xi8>
  %c = ccl.broadcast %z root 0 : tensor<1xf16>
  return
}

// CHECK-LABEL: @left_alone
// CHECK-COUNT-6: ccl.allreduce sum %arg0 {{[{:]}}
func.func @left_alone(%x: !t, %flag: i1) {
  %a = ccl.allreduce sum %x : !t
  %pinned = ccl.allreduce sum %x {pinned} : !t
  %b = ccl.allreduce sum %x : !t
  ccl.send %x to 0 : !t
  %c = ccl.allreduce sum %x : !t
  scf.if %flag {
    %d = ccl.allreduce sum %x : !t
    %e = ccl.allreduce sum %x : !t
  }
  return
}

// Each gathered layer is 1 MiB and is needed for one op, so two fit at once.
// CHECK-LABEL: @memory_budget
// CHECK: ccl.allgather %arg0, %arg0 axis
// CHECK: ccl.allgather %arg0, %arg0 axis
func.func @memory_budget(%s: tensor<131072xf32>, %i: index) -> (f32, f32, f32, f32) {
  %a = ccl.allgather %s axis 0 : tensor<131072xf32> -> tensor<262144xf32>
  %p = tensor.extract %a[%i] : tensor<262144xf32>
  %b = ccl.allgather %s axis 0 : tensor<131072xf32> -> tensor<262144xf32>
  %q = tensor.extract %b[%i] : tensor<262144xf32>
  %c = ccl.allgather %s axis 0 : tensor<131072xf32> -> tensor<262144xf32>
  %r = tensor.extract %c[%i] : tensor<262144xf32>
  %d = ccl.allgather %s axis 0 : tensor<131072xf32> -> tensor<262144xf32>
  %t = tensor.extract %d[%i] : tensor<262144xf32>
  return %p, %q, %r, %t : f32, f32, f32, f32
}
