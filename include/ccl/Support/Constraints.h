//===- Constraints.h - What a group size must satisfy ---------------------===//

#ifndef CCL_SUPPORT_CONSTRAINTS_H
#define CCL_SUPPORT_CONSTRAINTS_H

#include "ccl/Support/Limits.h"
#include "ccl/Support/Partition.h"
#include "ccl/Support/Shape.h"

namespace cclrt {

/// The constant parts of an operation that rule out some sizes of group. The
/// compiler checks them where it knows the size, and the runtime at load.
struct Constraints {
  ShapeRule rule;
  int64_t root = kDynamic;
  Permutation permutation;
  /// The length of `sizes`.
  int64_t sizeCount = kDynamic;

  /// With kDynamic members, checks that some size fits.
  Problem check(int64_t members) const {
    int64_t most = members == kDynamic ? kMaxRanks : members;
    if (root != kDynamic)
      if (Problem problem =
              checkPosition(kKinds[rule.kind].memberRole(), root, most))
        return problem;
    if (Problem problem = checkSizesLength(sizeCount, members))
      return problem;
    return permutation.check(most);
  }
};

} // namespace cclrt

#endif // CCL_SUPPORT_CONSTRAINTS_H
