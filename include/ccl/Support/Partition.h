//===- Partition.h - Groups of ranks --------------------------------------===//

#ifndef CCL_SUPPORT_PARTITION_H
#define CCL_SUPPORT_PARTITION_H

#include "ccl/Support/Problem.h"

#include <cstdint>
#include <span>
#include <vector>

namespace cclrt {

/// A rank's place in a partition.
struct Membership {
  /// The member at position 0, which identifies the group.
  int64_t leader;
  int64_t position, size;
};

/// A division of the world into ordered groups, by lists or by mesh axes.
class Partition {
public:
  using Numbers = std::span<const int64_t>;

  /// `ranks` holds the groups one after another, and `sizes` their lengths.
  static Problem checkLists(Numbers ranks, Numbers sizes);
  static Problem checkMesh(Numbers shape, Numbers axes);

  /// The arguments must have passed the matching check.
  static Partition fromLists(Numbers ranks, Numbers sizes);
  static Partition fromMesh(Numbers shape, Numbers axes);
  static Partition whole(int64_t worldSize);

  int64_t worldSize() const { return static_cast<int64_t>(slots.size()); }
  Membership locate(int64_t rank) const;
  /// The members of the group of `rank`, in order.
  Numbers groupOf(int64_t rank) const;
  /// The distinct group sizes, ascending.
  const std::vector<int64_t> &groupSizes() const { return distinctSizes; }
  /// Whether this is the world in its own order.
  bool isWhole() const { return isOneOrderedGroup; }
  /// Equal for equal partitions, however they were written.
  uint64_t fingerprint() const { return hash; }

private:
  struct Slot {
    int32_t groupBegin, position, size;
  };

  std::vector<int64_t> ranks;
  /// Indexed by rank.
  std::vector<Slot> slots;
  std::vector<int64_t> distinctSizes;
  uint64_t hash = 0;
  bool isOneOrderedGroup = false;
};

/// Checks a root or a peer against a group's size.
Problem checkPosition(std::string_view role, int64_t position, int64_t members);

/// Who sends to whom in a permute.
struct Permutation {
  static constexpr int64_t kNobody = -1;

  /// Sources and targets in turn. Unused if `shifts`.
  std::span<const int64_t> pairs;
  bool shifts = false, wraps = false;
  int64_t shift = 0;

  Problem check(int64_t members) const;
  int64_t targetOf(int64_t position, int64_t members) const;
  int64_t sourceOf(int64_t position, int64_t members) const;
};

} // namespace cclrt

#endif // CCL_SUPPORT_PARTITION_H
