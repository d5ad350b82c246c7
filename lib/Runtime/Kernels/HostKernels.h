//===- HostKernels.h - Copies and reductions on the CPU -------------------===//

#ifndef CCL_LIB_RUNTIME_KERNELS_HOSTKERNELS_H
#define CCL_LIB_RUNTIME_KERNELS_HOSTKERNELS_H

#include "Kernels/Block.h"
#include "ccl-c/Types.h"

#include <cstring>

namespace cclrt {

/// Reduces `count` elements of `parts` sources in order. The result may be one
/// of the sources, and nothing needs to be aligned.
using ReduceKernel = void (*)(char *result, const char *const *sources,
                              int parts, int divisor, size_t count);

/// The kernel for the widest vectors that this CPU has.
ReduceKernel findReduceKernel(cclrt_type type, cclrt_reduction reduction);

/// Like memcpy. On x86 a string move takes whole cache lines without first
/// fetching them from a peer that has read them, and memcpy uses it only in a
/// narrow band of sizes.
inline void copyRun(char *to, const char *from, size_t bytes) {
#if defined(__x86_64__) && !__has_feature(address_sanitizer) &&                \
    !__has_feature(thread_sanitizer)
  constexpr size_t kMinStringMove = 2 << 10;
  if (bytes >= kMinStringMove) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

/// Copies `bytes` bytes, starting at an offset into each block.
void copyRows(const Block &to, size_t toOffset, const Block &from,
              size_t fromOffset, size_t bytes);

/// Like copyRows. Copying a block onto itself does nothing.
inline void copyBytes(const Block &to, size_t toOffset, const Block &from,
                      size_t fromOffset, size_t bytes) {
  if (bytes == 0)
    return;
  if (!to.isDense() || !from.isDense())
    copyRows(to, toOffset, from, fromOffset, bytes);
  else if (to.data + toOffset != from.data + fromOffset)
    copyRun(to.data + toOffset, from.data + fromOffset, bytes);
}

inline void copyBlock(const Block &to, const Block &from) {
  copyBytes(to, 0, from, 0, to.bytes());
}

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_KERNELS_HOSTKERNELS_H
