//===- DeviceKernels.h - Copies and reductions on the GPU -----------------===//
//
// What each GPU thread does. DeviceKernels.cu wraps these as kernels.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_LIB_RUNTIME_KERNELS_DEVICEKERNELS_H
#define CCL_LIB_RUNTIME_KERNELS_DEVICEKERNELS_H

#include "Kernels/Arithmetic.h"
#include "Kernels/Block.h"

namespace cclrt {

/// The copies of one launch. They travel as its parameter, which holds 4 KiB,
/// so that a captured graph needs no table in memory.
struct CopyBatch {
  static constexpr unsigned kCapacity = 64;
  Copy copies[kCapacity];
};

template <typename Word>
constexpr void copyWords(const Copy &copy, uint64_t thread, uint64_t threads) {
  for (uint64_t offset = thread * sizeof(Word); offset < copy.to.bytes();
       offset += threads * sizeof(Word))
    *reinterpret_cast<Word *>(copy.to.at(offset)) =
        *reinterpret_cast<const Word *>(copy.from.at(offset));
}

/// Copies this thread's share, in the widest words that both blocks allow.
constexpr void copyOnDevice(const Copy &copy, uint64_t thread,
                            uint64_t threads) {
  struct alignas(16) Quad {
    uint32_t words[4];
  };
  auto lowBits = [](const Block &block) {
    return __builtin_bit_cast(uint64_t, block.data) | block.rowBytes |
           static_cast<uint64_t>(block.pitch);
  };
  uint64_t bits = lowBits(copy.to) | lowBits(copy.from);
  if (bits % 16 == 0)
    copyWords<Quad>(copy, thread, threads);
  else if (bits % 4 == 0)
    copyWords<uint32_t>(copy, thread, threads);
  else
    copyWords<uint8_t>(copy, thread, threads);
}

/// Reduces this thread's share of the elements.
constexpr void reduceOnDevice(const Reduction &job, uint64_t thread,
                              uint64_t threads) {
  visitReducer(job.type, job.reduction, [&](auto reducer) {
    using Reducer = decltype(reducer);
    using Stored = typename Reducer::Stored;
    for (uint64_t index = thread; index < job.count; index += threads) {
      auto load = [&](int part) {
        return Reducer::load(reinterpret_cast<const Stored *>(
            job.firstPart + part * job.partStride)[index]);
      };
      auto total = load(0);
      for (int part = 1; part < job.parts; ++part)
        total = Reducer::combine(total, load(part));
      reinterpret_cast<Stored *>(job.result)[index] =
          Reducer::store(total, job.divisor);
    }
  });
}

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_KERNELS_DEVICEKERNELS_H
