// A tensor-parallel MLP block, as in GPT-2: gelu(x w1 + b1) w2 + b2.
// Rank 0's arguments count. Each rank gets some of the hidden units, so one
// allreduce of the partial outputs is all that the layers need.

!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>
#element = affine_map<(row, column) -> (row, column)>

// Returns x w + b.
func.func private @linear(%x: !matrix, %w: !matrix, %b: !vector) -> !matrix {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !matrix
  %columns = tensor.dim %b, %c0 : !vector
  %empty = tensor.empty(%rows, %columns) : !matrix
  %bias = linalg.broadcast ins(%b : !vector) outs(%empty : !matrix) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : !matrix, !matrix) outs(%bias : !matrix) -> !matrix
  return %y : !matrix
}

func.func private @gelu(%x: !matrix) -> !matrix {
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1.0 : f32
  %cubic = arith.constant 0.044715 : f32
  %scale = arith.constant 0.7978845608 : f32
  %y = linalg.generic {indexing_maps = [#element], iterator_types = ["parallel", "parallel"]}
      outs(%x : !matrix) {
  ^bb0(%v: f32):
    %square = arith.mulf %v, %v : f32
    %factor = math.fma %square, %cubic, %one : f32
    %inner = arith.mulf %v, %factor : f32
    %scaled = arith.mulf %inner, %scale : f32
    %tanh = math.tanh %scaled : f32
    %gate = math.fma %tanh, %half, %half : f32
    %gated = arith.mulf %v, %gate : f32
    linalg.yield %gated : f32
  } -> !matrix
  return %y : !matrix
}

func.func @main(%x: !matrix, %w1: !matrix, %b1: !vector, %w2: !matrix, %b2: !vector) -> !matrix {
  %input = ccl.broadcast %x root 0 : !matrix
  %own_w1 = ccl.scatter %w1 root 0 axis 1 : !matrix -> !matrix
  %own_b1, %own_w2 = ccl.scatter %b1, %w2 root 0 axis 0 : !vector, !matrix -> !vector, !matrix
  // The output bias must be added once, so all but rank 0 get zeros.
  %own_b2 = ccl.permute %b2 pairs [[0, 0]] : !vector

  %hidden = func.call @linear(%input, %own_w1, %own_b1) : (!matrix, !matrix, !vector) -> !matrix
  %active = func.call @gelu(%hidden) : (!matrix) -> !matrix
  %partial = func.call @linear(%active, %own_w2, %own_b2) : (!matrix, !matrix, !vector) -> !matrix
  %y = ccl.allreduce sum %partial : !matrix
  return %y : !matrix
}
