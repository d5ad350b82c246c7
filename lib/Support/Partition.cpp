//===- Partition.cpp - Groups of ranks ------------------------------------===//

#include "ccl/Support/Partition.h"

#include "ccl/Support/Fingerprint.h"
#include "ccl/Support/Limits.h"

#include <algorithm>
#include <fmt/core.h>
#include <numeric>

using namespace cclrt;

/// Checks that `values` are distinct and below `bound`.
static Problem checkDistinct(std::string_view noun, Partition::Numbers values,
                             int64_t bound) {
  std::vector<bool> seen(bound);
  for (int64_t value : values) {
    if (value < 0 || value >= bound)
      return fmt::format("expected each {} to be in [0, {}), got {}", noun,
                         bound, value);
    if (seen[value])
      return fmt::format("expected each {0} once, got {0} {1} twice", noun,
                         value);
    seen[value] = true;
  }
  return std::nullopt;
}

Problem Partition::checkLists(Numbers ranks, Numbers sizes) {
  if (ranks.empty() || ranks.size() > kMaxRanks)
    return fmt::format("expected groups of 1 to {} ranks in all, got {}",
                       kMaxRanks, ranks.size());
  for (int64_t size : sizes)
    if (size < 1 || size > std::ssize(ranks))
      return fmt::format("expected groups of 1 to {} members, got one of {}",
                         ranks.size(), size);
  int64_t total = std::reduce(sizes.begin(), sizes.end());
  if (total != std::ssize(ranks))
    return fmt::format("expected group sizes that add up to {}, got {}",
                       ranks.size(), total);
  return checkDistinct("rank", ranks, total);
}

Problem Partition::checkMesh(Numbers shape, Numbers axes) {
  int64_t total = 1;
  for (int64_t extent : shape) {
    if (extent < 1)
      return fmt::format("expected mesh extents of at least 1, got {}", extent);
    if (extent > kMaxRanks / total)
      return fmt::format("expected a mesh of at most {} ranks, got more",
                         kMaxRanks);
    total *= extent;
  }
  return checkDistinct("mesh axis", axes, std::ssize(shape));
}

Partition Partition::fromLists(Numbers ranks, Numbers sizes) {
  Partition partition;
  partition.ranks.assign(ranks.begin(), ranks.end());
  partition.slots.resize(ranks.size());
  int32_t begin = 0;
  for (int64_t size : sizes) {
    for (int32_t position = 0; position < size; ++position)
      partition.slots[ranks[begin + position]] = {begin, position,
                                                  static_cast<int32_t>(size)};
    begin += static_cast<int32_t>(size);
  }

  std::vector<int64_t> &distinct = partition.distinctSizes;
  distinct.assign(sizes.begin(), sizes.end());
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

  Fingerprint fingerprint;
  for (int64_t rank = 0; rank < partition.worldSize(); ++rank) {
    Membership place = partition.locate(rank);
    fingerprint.add(place.leader).add(place.position);
  }
  partition.hash = fingerprint.value();
  partition.isOneOrderedGroup =
      sizes.size() == 1 && std::ranges::is_sorted(ranks);
  return partition;
}

Partition Partition::fromMesh(Numbers shape, Numbers axes) {
  // Listing the mesh with the groups' axes innermost lists group after group.
  std::vector<int64_t> order;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    if (std::find(axes.begin(), axes.end(), axis) == axes.end())
      order.push_back(axis);
  order.insert(order.end(), axes.begin(), axes.end());

  auto product = [](Numbers extents) {
    return std::reduce(extents.begin(), extents.end(), int64_t{1},
                       std::multiplies());
  };
  std::vector<int64_t> ranks = {0};
  for (int64_t axis : order) {
    if (shape[axis] == 1)
      continue;
    int64_t stride = product(shape.subspan(axis + 1));
    std::vector<int64_t> longer;
    for (int64_t base : ranks)
      for (int64_t index = 0; index < shape[axis]; ++index)
        longer.push_back(base + index * stride);
    ranks = std::move(longer);
  }

  int64_t size = 1;
  for (int64_t axis : axes)
    size *= shape[axis];
  return fromLists(ranks, std::vector<int64_t>(ranks.size() / size, size));
}

Partition Partition::whole(int64_t worldSize) {
  const int64_t axis = 0;
  return fromMesh({&worldSize, 1}, {&axis, 1});
}

Membership Partition::locate(int64_t rank) const {
  const Slot &slot = slots[rank];
  return {ranks[slot.groupBegin], slot.position, slot.size};
}

Partition::Numbers Partition::groupOf(int64_t rank) const {
  return Numbers(ranks).subspan(slots[rank].groupBegin, slots[rank].size);
}

Problem cclrt::checkPosition(std::string_view role, int64_t position,
                             int64_t members) {
  if (position >= 0 && position < members)
    return std::nullopt;
  return fmt::format("expected a {} in [0, {}), got {}", role, members,
                     position);
}

Problem Permutation::check(int64_t members) const {
  if (shifts || pairs.empty())
    return std::nullopt;
  std::vector<int64_t> sources, targets;
  for (size_t index = 0; index < pairs.size(); index += 2) {
    sources.push_back(pairs[index]);
    targets.push_back(pairs[index + 1]);
  }
  if (Problem problem = checkDistinct("source", sources, members))
    return problem;
  return checkDistinct("target", targets, members);
}

/// Follows `permutation` from `position`, backwards if `side` is 1.
static int64_t follow(const Permutation &permutation, size_t side,
                      int64_t position, int64_t members) {
  if (!permutation.shifts) {
    for (size_t index = side; index < permutation.pairs.size(); index += 2)
      if (permutation.pairs[index] == position)
        return permutation.pairs[index ^ 1];
    return Permutation::kNobody;
  }
  int64_t step = permutation.wraps
                     ? permutation.shift % members
                     : std::clamp(permutation.shift, -members, members);
  int64_t other = side == 0 ? position + step : position - step;
  if (permutation.wraps)
    return (other + members) % members;
  return other >= 0 && other < members ? other : Permutation::kNobody;
}

int64_t Permutation::targetOf(int64_t position, int64_t members) const {
  return follow(*this, 0, position, members);
}

int64_t Permutation::sourceOf(int64_t position, int64_t members) const {
  return follow(*this, 1, position, members);
}
