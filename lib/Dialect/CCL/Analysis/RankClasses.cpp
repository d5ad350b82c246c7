//===- RankClasses.cpp - Relations on ranks -------------------------------===//

#include "ccl/Dialect/CCL/Analysis/Uniformity.h"

using namespace mlir;
using namespace mlir::ccl;

RankClasses::Id RankClasses::intern(int64_t worldSize,
                                    function_ref<int64_t(int64_t)> labelOf) {
  DenseMap<int64_t, int64_t> firstWithLabel;
  std::vector<int64_t> relation(worldSize);
  for (int64_t rank = 0; rank < worldSize; ++rank)
    relation[rank] =
        firstWithLabel.try_emplace(labelOf(rank), rank).first->second;
  if (firstWithLabel.size() == 1)
    return kAllAgree;
  if (firstWithLabel.size() == worldSize)
    return kNoneAgree;
  auto [entry, isNew] = ids.try_emplace(std::move(relation), relations.size());
  if (isNew)
    relations.push_back(&entry->first);
  return entry->second;
}

RankClasses::Id RankClasses::withinGroups(GroupsAttr groups) {
  if (!groups)
    return kAllAgree;
  auto [entry, isNew] = within.try_emplace(groups);
  if (const cclrt::Partition &partition = groups.getPartition(); isNew)
    entry->second = intern(partition.worldSize(), [&](int64_t rank) {
      return partition.locate(rank).leader;
    });
  return entry->second;
}

RankClasses::Id RankClasses::acrossGroups(GroupsAttr groups) {
  if (!groups)
    return kNoneAgree;
  auto [entry, isNew] = across.try_emplace(groups);
  if (const cclrt::Partition &partition = groups.getPartition(); isNew)
    entry->second = intern(partition.worldSize(), [&](int64_t rank) {
      return partition.locate(rank).position;
    });
  return entry->second;
}

RankClasses::Id RankClasses::intersect(Id lhs, Id rhs) {
  if (lhs > rhs)
    std::swap(lhs, rhs);
  if (lhs == kAllAgree || lhs == rhs)
    return rhs;
  if (lhs == kNoneAgree || relations[lhs]->size() != relations[rhs]->size())
    return kNoneAgree;
  auto [entry, isNew] = intersections.try_emplace({lhs, rhs});
  if (const auto &left = *relations[lhs], &right = *relations[rhs]; isNew)
    entry->second = intern(std::ssize(left), [&](int64_t rank) {
      return left[rank] * std::ssize(left) + right[rank];
    });
  return entry->second;
}
