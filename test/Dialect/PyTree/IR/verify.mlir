// RUN: ccl-opt %s --split-input-file --verify-diagnostics
// RUN: python3 -c "print('!t0 = i1'); [print(f'!t{i + 1} = !pytree.list<!t{i}>') for i in range(300)]" \
// RUN:   | not ccl-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// RUN: python3 -c "print('!t0 = i1'); [print(f'!t{i + 1} = !pytree.list<!t{i}, !t{i}>') for i in range(60)]" \
// RUN:   | not ccl-opt 2>&1 | FileCheck %s --check-prefix=WIDE

// DEEP: expected a tree at most 256 deep, got 257
// WIDE: expected a tree of at most 4194304 nodes and leaves

// expected-error @+1 {{expected distinct keys sorted by their bytes, got "a" before "B"}}
func.func private @unsorted(!pytree.dict<"a": f32, "B": f32>)

// -----

// expected-error @+1 {{expected a pytree, a ranked tensor or a scalar, got 'memref<f32>'}}
func.func private @child(!pytree.list<memref<f32>>)

// -----

func.func @make_c1(%x: f32) {
  // expected-error @+1 {{expected 2 children, got 1}}
  %tree = pytree.make %x : !pytree.list<f32, f32>
  return
}

// -----

func.func @get_c1_key(%tree: !pytree.dict<"a": f32, "b": f32>) {
  // expected-error @+1 {{expected one of the keys ("a", "b"), got "c"}}
  %leaf = pytree.get %tree["c"] : !pytree.dict<"a": f32, "b": f32>
  return
}

// -----

func.func @get_c1_index(%tree: !pytree.list<f32>) {
  // expected-error @+1 {{expected an index in [0, 1), got -1}}
  %leaf = pytree.get %tree[-1] : !pytree.list<f32>
  return
}

// -----

func.func @get_c2(%tree: !pytree.list<f32>) {
  // expected-error @+1 {{expected a result of type 'f32', got 'i32'}}
  %leaf = "pytree.get"(%tree) {path = [0]} : (!pytree.list<f32>) -> i32
  return
}
