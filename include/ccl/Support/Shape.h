//===- Shape.h - Pieces and result shapes ---------------------------------===//

#ifndef CCL_SUPPORT_SHAPE_H
#define CCL_SUPPORT_SHAPE_H

#include "ccl/Support/Kind.h"
#include "ccl/Support/Problem.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <string>

namespace cclrt {

using ShapeRef = std::span<const int64_t>;

/// An unknown extent. It equals MLIR's `ShapedType::kDynamic`.
inline constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

struct Piece {
  int64_t offset, length;
};

/// The length of a full piece when `length` is cut for `members`.
constexpr int64_t fullPieceLength(int64_t length, int64_t members) {
  return length / members + (length % members != 0);
}

/// The piece rule: full pieces until the length runs out.
constexpr Piece pieceOf(int64_t length, int64_t members, int64_t position) {
  int64_t full = fullPieceLength(length, members);
  int64_t offset = std::min(position * full, length);
  return {offset, std::min(full, length - offset)};
}

/// Spells a tensor type's inside, as in "2x?xf32".
std::string formatShape(ShapeRef shape, std::string_view elementType);

/// Checks the number of dimensions and the size against the limits.
Problem checkShapeLimits(ShapeRef shape, size_t elementBytes);

/// How an operation's result shape follows from its source's.
struct ShapeRule {
  static constexpr int64_t kNoAxis = -1;

  cclrt_kind kind = CCLRT_BARRIER;
  /// The axis that is cut, and the one that is joined.
  int64_t split = kNoAxis, concat = kNoAxis;
  bool uneven = false;
  bool hasSizes = false;

  /// `axis` is cut, or else joined. `concat` counts only for an alltoall.
  static ShapeRule of(cclrt_kind kind, int64_t axis, int64_t concat,
                      bool uneven, bool hasSizes) {
    const KindInfo &info = kKinds[kind];
    int64_t joined = info.splits ? concat : axis;
    return {kind, info.splits ? axis : kNoAxis, info.joins ? joined : kNoAxis,
            uneven, info.splits && hasSizes};
  }

  /// Whether members may send blocks that differ along `concat`.
  bool joinsUnevenly() const {
    return concat != kNoAxis && (uneven || (hasSizes && split == concat));
  }

  Problem checkAxes(size_t ndim) const;

  /// The result's extent along `axis` at `position` in a group of `members`,
  /// or kDynamic where it does not follow from these alone.
  int64_t resultExtent(ShapeRef source, int64_t axis, int64_t members,
                       int64_t position) const;

  /// Checks that no static extent of `result` is wrong for any of `members`.
  /// With kDynamic members, checks that some group size fits.
  Problem checkResult(ShapeRef source, ShapeRef result, int64_t members) const;

  /// The same for a destination, where a buffer that only the root needs may
  /// be empty.
  Problem checkDestination(ShapeRef source, ShapeRef destination,
                           int64_t members) const;
};

/// Checks the length of a list of sizes. Either number may be kDynamic.
Problem checkSizesLength(int64_t length, int64_t members);

} // namespace cclrt

#endif // CCL_SUPPORT_SHAPE_H
