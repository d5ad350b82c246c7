//===- Uniformity.h - Which ranks agree -----------------------------------===//

#ifndef CCL_DIALECT_CCL_ANALYSIS_UNIFORMITY_H
#define CCL_DIALECT_CCL_ANALYSIS_UNIFORMITY_H

#include "ccl/Dialect/CCL/IR/CCL.h"

#include <map>

namespace mlir::ccl {

/// Equivalence relations on ranks, by number: "these ranks are known to agree".
class RankClasses {
public:
  using Id = unsigned;
  static constexpr Id kAllAgree = 0, kNoneAgree = 1;

  /// The members of each group agree.
  Id withinGroups(GroupsAttr groups);
  /// The ranks with the same position in their groups agree.
  Id acrossGroups(GroupsAttr groups);
  /// The ranks that agree in both relations.
  Id intersect(Id lhs, Id rhs);

private:
  Id intern(int64_t worldSize, function_ref<int64_t(int64_t)> labelOf);

  /// Each rank's class, named by its first rank.
  std::map<std::vector<int64_t>, Id> ids;
  std::vector<const std::vector<int64_t> *> relations = {nullptr, nullptr};
  DenseMap<std::pair<Id, Id>, Id> intersections;
  DenseMap<Attribute, Id> within, across;
};

/// How something differs among the ranks, and why.
struct Spread {
  RankClasses::Id agreement = RankClasses::kAllAgree;
  /// A `ccl.rank` that it depends on.
  Operation *rankOrigin = nullptr;

  bool operator==(const Spread &) const = default;
  bool isUniform() const { return agreement == RankClasses::kAllAgree; }
  bool dependsOnRank() const { return !isUniform() && rankOrigin; }
};

/// What is known of one value. It is the same on all members of some groups,
/// derived from the rank, or else unknown.
struct ValueFacts {
  Spread value, shape;
  /// Ranks that agree hold the same bits: no float compute and no mere promise
  /// went into the value.
  bool isExact = true;

  bool operator==(const ValueFacts &) const = default;
};

/// The rank-uniformity of a module's values and control flow, across calls.
/// Facts about blocks outlive changes to their ops; facts about values do not.
class Uniformity {
public:
  explicit Uniformity(Operation *module);

  /// How the number of times that `block` runs differs among the ranks.
  Spread getControl(Block *block) const;
  ValueFacts getFacts(Value value) const;

  /// Whether the members of each group agree.
  bool isUniformIn(Spread spread, GroupsAttr groups);

  /// Whether the members of each group run this very op together. Only then may
  /// a pass change it without looking for counterparts.
  bool runsTogether(CollectiveOpInterface op);

private:
  bool isWorldOfOne;
  RankClasses classes;
  DenseMap<Block *, Spread> controls;
  DenseMap<Value, ValueFacts> facts;
};

} // namespace mlir::ccl

#endif // CCL_DIALECT_CCL_ANALYSIS_UNIFORMITY_H
