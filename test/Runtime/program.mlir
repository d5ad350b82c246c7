// For ProgramTest.cpp.

func.func private @step(%x: tensor<40000xf32>) -> tensor<40000xf32> {
  %doubled = arith.addf %x, %x : tensor<40000xf32>
  %sum = ccl.allreduce sum %doubled : tensor<40000xf32>
  %other = ccl.permute %sum shift 1 wrap : tensor<40000xf32>
  return %other : tensor<40000xf32>
}

// Calls, a loop that carries a buffer, scalars, a strided view and compute.
func.func @static(%x: tensor<40000xf32>) -> tensor<40000xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = ccl.allreduce sum %one : index
  %y = scf.for %i = %zero to %trips step %one iter_args(%carried = %x) -> tensor<40000xf32> {
    %next = func.call @step(%carried) : (tensor<40000xf32>) -> tensor<40000xf32>
    scf.yield %next : tensor<40000xf32>
  }
  %even = tensor.extract_slice %y[0] [20000] [2] : tensor<40000xf32> to tensor<20000xf32>
  %all = ccl.allgather %even axis 0 : tensor<20000xf32> -> tensor<40000xf32>
  return %all : tensor<40000xf32>
}

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  %all = ccl.allgather %x axis 0 uneven : tensor<?xf32> -> tensor<?xf32>
  return %all : tensor<?xf32>
}
