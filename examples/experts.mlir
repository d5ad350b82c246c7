// Mixture-of-experts dispatch, with one expert on each rank. A rank's tokens are
// sorted by expert, and `counts` says how many go to each.

!tokens = tensor<?x64xf32>

func.func @main(%tokens: !tokens, %counts: tensor<?xindex>, %expert: tensor<64x64xf32>) -> !tokens {
  %arrived = ccl.alltoall %tokens split 0 concat 0 sizes %counts : !tokens -> !tokens

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %arrived, %c0 : !tokens
  %zeros = tensor.splat %zero[%count] : !tokens
  %worked = linalg.matmul ins(%arrived, %expert : !tokens, tensor<64x64xf32>)
      outs(%zeros : !tokens) -> !tokens

  // Each token goes back to where it came from.
  %origins = ccl.alltoall %counts split 0 concat 0 : tensor<?xindex> -> tensor<?xindex>
  %returned = ccl.alltoall %worked split 0 concat 0 sizes %origins : !tokens -> !tokens
  return %returned : !tokens
}
