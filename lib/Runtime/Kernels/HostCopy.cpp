//===- HostCopy.cpp - Copies between blocks on the CPU --------------------===//

#include "Kernels/HostKernels.h"

#include <algorithm>

using namespace cclrt;

namespace {
/// A position in a block.
struct Cursor {
  Cursor(const Block &block, size_t offset)
      : block(block), pointer(block.at(offset)),
        leftInRow(block.rowBytes - offset % block.rowBytes) {}

  /// The distance between runs of `bytes` from here on, or 0 if it varies.
  ptrdiff_t strideOfRuns(size_t bytes) const {
    if (block.isDense())
      return static_cast<ptrdiff_t>(bytes);
    return block.rowBytes == bytes && leftInRow == bytes ? block.pitch : 0;
  }

  void advance(size_t bytes) {
    pointer += bytes;
    leftInRow -= bytes;
    if (leftInRow == 0) {
      pointer += block.pitch - static_cast<ptrdiff_t>(block.rowBytes);
      leftInRow = block.rowBytes;
    }
  }

  const Block &block;
  char *pointer;
  size_t leftInRow;
};
} // namespace

static void copyRuns(char *to, ptrdiff_t toStride, const char *from,
                     ptrdiff_t fromStride, size_t runs, size_t runBytes) {
  // With a constant size, each short copy becomes one move instead of a call.
  auto loop = [&](size_t bytes) __attribute__((always_inline)) {
    for (ptrdiff_t run = 0; run < static_cast<ptrdiff_t>(runs); ++run)
      copyRun(to + run * toStride, from + run * fromStride, bytes);
  };
  switch (runBytes) {
  case 1:
    return loop(1);
  case 2:
    return loop(2);
  case 4:
    return loop(4);
  case 8:
    return loop(8);
  case 16:
    return loop(16);
  case 32:
    return loop(32);
  case 64:
    return loop(64);
  default:
    return loop(runBytes);
  }
}

void cclrt::copyRows(const Block &to, size_t toOffset, const Block &from,
                     size_t fromOffset, size_t bytes) {
  Cursor writer(to, toOffset), reader(from, fromOffset);
  while (bytes > 0) {
    size_t run = std::min({writer.leftInRow, reader.leftInRow, bytes});
    ptrdiff_t toStride = writer.strideOfRuns(run);
    ptrdiff_t fromStride = reader.strideOfRuns(run);
    if (toStride != 0 && fromStride != 0) {
      size_t runs = bytes / run;
      if (writer.pointer != reader.pointer)
        copyRuns(writer.pointer, toStride, reader.pointer, fromStride, runs,
                 run);
      // Only part of a row can be left.
      size_t rest = bytes - runs * run;
      if (rest > 0 && writer.pointer != reader.pointer)
        std::memcpy(writer.pointer + static_cast<ptrdiff_t>(runs) * toStride,
                    reader.pointer + static_cast<ptrdiff_t>(runs) * fromStride,
                    rest);
      return;
    }
    if (writer.pointer != reader.pointer)
      copyRun(writer.pointer, reader.pointer, run);
    writer.advance(run);
    reader.advance(run);
    bytes -= run;
  }
}
