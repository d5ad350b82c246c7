// RUN: ccl-opt %s --ccl-inline-collectives --ccl-fuse-collectives | FileCheck %s

func.func private @mean(%x: f32) -> f32 {
  %y = ccl.allreduce avg %x : f32
  return %y : f32
}

// CHECK-LABEL: @fuses_across_calls
// CHECK-NEXT: ccl.allreduce avg %arg0, %arg1
func.func @fuses_across_calls(%x: f32, %y: f32) -> (f32, f32) {
  %a = func.call @mean(%x) : (f32) -> f32
  %b = func.call @mean(%y) : (f32) -> f32
  return %a, %b : f32, f32
}

func.func private @sum(%x: f32) -> f32 {
  %y = ccl.allreduce sum %x : f32
  return %y : f32
}

// CHECK-LABEL: @meets_by_either_call
// CHECK-COUNT-2: call @sum
func.func @meets_by_either_call(%x: f32, %early: i1, %late: i1) {
  scf.if %early {
    %a = func.call @sum(%x) : (f32) -> f32
  }
  scf.if %late {
    %b = func.call @sum(%x) : (f32) -> f32
  }
  return
}
