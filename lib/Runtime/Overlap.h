//===- Overlap.h - Finding buffers that overlap ---------------------------===//

#ifndef CCL_LIB_RUNTIME_OVERLAP_H
#define CCL_LIB_RUNTIME_OVERLAP_H

#include "Tensor.h"

#include <optional>

namespace cclrt {

/// Finds two tensors that share a byte which one of them writes.
class OverlapFinder {
public:
  /// Two of the identifiers given to `add`. They are equal if a written tensor
  /// overlaps itself.
  using Conflict = std::pair<size_t, size_t>;

  void clear() { uses.clear(); }
  void add(const cclrt_tensor &tensor, bool isWritten, size_t id) {
    if (bytesOf(tensor) > 0)
      uses.push_back({&tensor, isWritten, id});
  }
  std::optional<Conflict> find();

private:
  struct Use {
    const cclrt_tensor *tensor;
    bool isWritten;
    size_t id;
  };
  struct Range {
    const char *begin, *end;
    const Use *use;
  };

  std::optional<Conflict> sweep();
  void addEachRow(const Use &use);

  std::vector<Use> uses;
  std::vector<Range> ranges;
  std::vector<Copy> rows;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_OVERLAP_H
