//===- Block.h - Rows of bytes --------------------------------------------===//
//
// Freestanding, as the GPU kernels include it too.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_LIB_RUNTIME_KERNELS_BLOCK_H
#define CCL_LIB_RUNTIME_KERNELS_BLOCK_H

#include <stddef.h>

namespace cclrt {

/// Equally spaced rows, read as one sequence of bytes. Any piece of a dense
/// tensor along any axis is a block.
struct Block {
  char *data = nullptr;
  size_t rows = 1, rowBytes = 0;
  ptrdiff_t pitch = 0;

  static constexpr Block dense(char *data, size_t bytes) {
    return {data, 1, bytes, 0};
  }

  constexpr size_t bytes() const { return rows * rowBytes; }
  constexpr bool isDense() const { return rows == 1; }
  /// The address of the byte at `offset` in the sequence.
  constexpr char *at(size_t offset) const {
    if (isDense())
      return data + offset;
    return data + static_cast<ptrdiff_t>(offset / rowBytes) * pitch +
           offset % rowBytes;
  }
};

/// Two blocks with the same number of bytes. Their rows may differ.
struct Copy {
  Block to, from;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_KERNELS_BLOCK_H
