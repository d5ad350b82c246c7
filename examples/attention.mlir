// Tensor-parallel attention over 16 tokens of width 64, with 8 heads of width 8.
// Broadcast the input, scatter the heads' weights, compute, and allreduce.

!tokens = tensor<16x64xf32>
!all_heads = !pytree.dict<"k": tensor<8x64x8xf32>, "o": tensor<8x64x8xf32>,
                          "q": tensor<8x64x8xf32>, "v": tensor<8x64x8xf32>>
!weights = tensor<?x64x8xf32>
!own_heads = !pytree.dict<"k": !weights, "o": !weights, "q": !weights, "v": !weights>
!projected = tensor<?x16x8xf32>
!scores = tensor<?x16x16xf32>

func.func private @project(%x: !tokens, %w: !weights, %zeros: !projected) -> !projected {
  %y = linalg.contract indexing_maps = [affine_map<(h, t, e, d) -> (t, d)>,
                                        affine_map<(h, t, e, d) -> (h, d, e)>,
                                        affine_map<(h, t, e, d) -> (h, t, e)>]
      ins(%x, %w : !tokens, !weights) outs(%zeros : !projected) -> !projected
  return %y : !projected
}

func.func @main(%x: !tokens, %heads: !all_heads) -> !tokens {
  %input = ccl.broadcast %x root 0 : !tokens
  %own = ccl.scatter %heads root 0 axis 0 : !all_heads -> !own_heads
  %wq = pytree.get %own["q"] : !own_heads
  %wk = pytree.get %own["k"] : !own_heads
  %wv = pytree.get %own["v"] : !own_heads
  %wo = pytree.get %own["o"] : !own_heads

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %wq, %c0 : !weights
  %zeros = tensor.splat %zero[%count] : !projected
  %q = func.call @project(%input, %wq, %zeros) : (!tokens, !weights, !projected) -> !projected
  %k = func.call @project(%input, %wk, %zeros) : (!tokens, !weights, !projected) -> !projected
  %v = func.call @project(%input, %wv, %zeros) : (!tokens, !weights, !projected) -> !projected

  %no_scores = tensor.splat %zero[%count] : !scores
  %dots = linalg.contract indexing_maps = [affine_map<(h, t, s, e) -> (h, t, e)>,
                                           affine_map<(h, t, s, e) -> (h, s, e)>,
                                           affine_map<(h, t, s, e) -> (h, t, s)>]
      ins(%q, %k : !projected, !projected) outs(%no_scores : !scores) -> !scores
  %inverse_root = arith.constant 0.35355339 : f32
  %scale = tensor.splat %inverse_root[%count] : !scores
  %scaled = arith.mulf %dots, %scale : !scores
  %attention = linalg.softmax dimension(2) ins(%scaled : !scores) outs(%no_scores : !scores) -> !scores
  %mixed = linalg.batch_matmul ins(%attention, %v : !scores, !projected)
      outs(%zeros : !projected) -> !projected

  %no_output = tensor.splat %zero : !tokens
  %partial = linalg.contract indexing_maps = [affine_map<(t, d, h, e) -> (h, t, e)>,
                                              affine_map<(t, d, h, e) -> (h, d, e)>,
                                              affine_map<(t, d, h, e) -> (t, d)>]
      ins(%mixed, %wo : !projected, !weights) outs(%no_output : !tokens) -> !tokens
  %y = ccl.allreduce sum %partial : !tokens
  return %y : !tokens
}
