// Data-parallel training: average a tree of gradients in one transport operation.

!layer = !pytree.dict<"bias": tensor<32xf32>, "weight": tensor<32x32xf32>>
!gradients = !pytree.dict<"embedding": tensor<100x32xf32>, "frozen": !pytree.none,
                          "layers": !pytree.list<!layer, !layer>>

func.func @main(%own: !gradients) -> !gradients {
  %mean = ccl.allreduce avg %own : !gradients
  return %mean : !gradients
}
