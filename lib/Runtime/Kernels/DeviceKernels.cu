//===- DeviceKernels.cu - The GPU kernels ---------------------------------===//
//
// Clang compiles this file to PTX without the CUDA toolkit. The runtime embeds
// the PTX, and the driver compiles it for the GPU at hand.
//
//===----------------------------------------------------------------------===//

#include "Kernels/DeviceKernels.h"

using namespace cclrt;

#define CCL_KERNEL extern "C" __attribute__((global)) void

__attribute__((device)) static uint64_t threadIndex() {
  return uint64_t{1} * __nvvm_read_ptx_sreg_ctaid_x() *
             __nvvm_read_ptx_sreg_ntid_x() +
         __nvvm_read_ptx_sreg_tid_x();
}

__attribute__((device)) static uint64_t threadCount() {
  return uint64_t{1} * __nvvm_read_ptx_sreg_nctaid_x() *
         __nvvm_read_ptx_sreg_ntid_x();
}

/// The grid has one row of blocks per copy.
CCL_KERNEL cclCopy(const CopyBatch batch) {
  const Copy copy = batch.copies[__nvvm_read_ptx_sreg_ctaid_y()];
  copyOnDevice(copy, threadIndex(), threadCount());
}

CCL_KERNEL cclReduce(const Reduction job) {
  reduceOnDevice(job, threadIndex(), threadCount());
}
