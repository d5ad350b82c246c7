//===- Overlap.cpp - Finding buffers that overlap -------------------------===//

#include "Overlap.h"

#include <algorithm>

using namespace cclrt;

std::optional<OverlapFinder::Conflict> OverlapFinder::find() {
  ranges.clear();
  bool allDense = true;
  for (const Use &use : uses) {
    const cclrt_tensor &tensor = *use.tensor;
    auto elementBytes = static_cast<int64_t>(bytesOf(tensor.type));
    Range range = {dataOf(tensor), dataOf(tensor) + bytesOf(tensor), &use};
    if (!isDense(tensor)) {
      allDense = false;
      range.end = range.begin + elementBytes;
      for (int axis = 0; axis < tensor.ndim; ++axis) {
        int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis];
        if (use.isWritten && reach == 0 && tensor.shape[axis] > 1)
          return Conflict(use.id, use.id);
        (reach < 0 ? range.begin : range.end) += reach * elementBytes;
      }
    }
    ranges.push_back(range);
  }
  std::optional<Conflict> conflict = sweep();
  if (!conflict || allDense)
    return conflict;

  // Strided tensors can interleave without touching, as two columns do.
  ranges.clear();
  for (const Use &use : uses)
    addEachRow(use);
  return sweep();
}

void OverlapFinder::addEachRow(const Use &use) {
  rows.clear();
  appendCopies(rows, *use.tensor, *use.tensor);
  for (const auto &[block, same] : rows)
    for (size_t offset = 0; offset < block.bytes(); offset += block.rowBytes)
      ranges.push_back(
          {block.at(offset), block.at(offset) + block.rowBytes, &use});
}

std::optional<OverlapFinder::Conflict> OverlapFinder::sweep() {
  std::sort(ranges.begin(), ranges.end(),
            [](const Range &lhs, const Range &rhs) {
              return std::less()(lhs.begin, rhs.begin);
            });
  // Of the ranges so far, the one and the written one that reach furthest.
  const Range *furthest = nullptr, *furthestWritten = nullptr;
  for (const Range &range : ranges) {
    const Range *rival = range.use->isWritten ? furthest : furthestWritten;
    if (rival && std::less()(range.begin, rival->end))
      return Conflict(rival->use->id, range.use->id);
    if (!furthest || std::less()(furthest->end, range.end))
      furthest = &range;
    if (range.use->isWritten)
      furthestWritten = &range;
  }
  return std::nullopt;
}
