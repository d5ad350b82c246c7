// RUN: ccl-opt %s --split-input-file --ccl-plan-memory | FileCheck %s
// RUN: ccl-opt %s --split-input-file --ccl-plan-memory=share=false | FileCheck %s --check-prefix=APART

!m = memref<16xf32>

// CHECK: ccl.arena_bytes = array<i64: 128, 0>
// APART: ccl.arena_bytes = array<i64: 192, 0>
// CHECK-LABEL: @chain
// CHECK: ccl.arena 0
// CHECK: ccl.arena 64
// CHECK: ccl.arena 0
func.func @chain(%x: !m) {
  %a = memref.alloc() : !m
  %b = memref.alloc() : !m
  %c = memref.alloc() : !m
  memref.copy %x, %a : !m to !m
  memref.copy %a, %b : !m to !m
  memref.copy %b, %c : !m to !m
  return
}

// -----

!m = memref<16xf32>

// CHECK-LABEL: @callee
// CHECK: ccl.arena 0
func.func private @callee(%x: !m) {
  %own = memref.alloc() : !m
  memref.copy %x, %own : !m to !m
  return
}

// What a loop uses lasts for all of it, and what a call uses avoids the callee's.
// CHECK-LABEL: @caller
// CHECK: ccl.arena 64
// CHECK: ccl.arena 0
// CHECK: %[[POOLED:.*]] = memref.alloc(%arg0)
// CHECK-NEXT: ccl.send
// CHECK-NEXT: memref.dealloc %[[POOLED]]
func.func @caller(%n: index) {
  %outer = memref.alloc() : !m
  scf.for %i = %n to %n step %n {
    func.call @callee(%outer) : (!m) -> ()
    %inner = memref.alloc() : !m
    ccl.send %inner to 0 : !m
  }
  %dynamic = memref.alloc(%n) : memref<?xf32>
  ccl.send %dynamic to 0 : memref<?xf32>
  return
}

// -----

// CHECK: memref.global "private" constant @state
memref.global "private" @state : memref<i32> = dense<7>

// CHECK-LABEL: @bucket
// CHECK-DAG: ccl.arena 0 : memref<i32>
// CHECK-DAG: ccl.arena 64 : memref<3xf32>
// CHECK-DAG: ccl.arena 76 : memref<3xi8>
// CHECK: func.func @ccl_initialize
func.func @bucket() {
  %state = memref.get_global @state : memref<i32>
  %bytes = memref.alloc() : memref<3xi8>
  %floats = memref.alloc() : memref<3xf32>
  ccl.broadcast_into ins(%floats, %bytes : memref<3xf32>, memref<3xi8>)
      outs(%floats, %bytes : memref<3xf32>, memref<3xi8>) root 0
  return
}
