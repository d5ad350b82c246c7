//===- Shape.cpp - Pieces and result shapes -------------------------------===//

#include "ccl/Support/Shape.h"

#include "ccl/Support/Limits.h"

#include <fmt/core.h>

using namespace cclrt;

std::string cclrt::formatShape(ShapeRef shape, std::string_view elementType) {
  std::string text;
  for (int64_t extent : shape)
    text += extent == kDynamic ? "?x" : fmt::format("{}x", extent);
  return text.append(elementType);
}

Problem cclrt::checkShapeLimits(ShapeRef shape, size_t elementBytes) {
  if (shape.size() > kMaxDimensions)
    return fmt::format("expected at most {} dimensions, got {}", kMaxDimensions,
                       shape.size());
  auto bytes = static_cast<int64_t>(elementBytes);
  for (int64_t extent : shape) {
    // Empty tensors are bounded too, so that their strides cannot overflow.
    if (extent == kDynamic || extent == 0)
      continue;
    if (extent < 0)
      return fmt::format("expected extents of at least 0, got {}", extent);
    if (__builtin_mul_overflow(bytes, extent, &bytes) ||
        bytes > kMaxTensorBytes)
      return fmt::format("expected a tensor of at most 2^48 bytes, got {}",
                         formatShape(shape, fmt::format("{}B", elementBytes)));
  }
  return std::nullopt;
}

Problem ShapeRule::checkAxes(size_t ndim) const {
  const KindInfo &info = kKinds[kind];
  for (auto [isUsed, axis] :
       {std::pair(info.splits, split), {info.joins, concat}})
    if (isUsed && static_cast<size_t>(axis) >= ndim)
      return fmt::format("expected an axis in [0, {}), got {}", ndim, axis);
  return std::nullopt;
}

int64_t ShapeRule::resultExtent(ShapeRef source, int64_t axis, int64_t members,
                                int64_t position) const {
  int64_t extent = source[axis];
  if (axis != split && axis != concat)
    return extent;
  if (extent == kDynamic || members == kDynamic ||
      (axis == split && hasSizes) || (axis == concat && uneven))
    return kDynamic;
  if (axis == split)
    extent = pieceOf(extent, members, position).length;
  // Saturating keeps an absurd product from wrapping round to a plausible one.
  if (axis == concat && __builtin_mul_overflow(extent, members, &extent))
    return std::numeric_limits<int64_t>::max();
  return extent;
}

Problem ShapeRule::checkDestination(ShapeRef source, ShapeRef destination,
                                    int64_t members) const {
  Flow flow = kKinds[kind].flow;
  ShapeRef rootsOnly = flow == Flow::RootToAll   ? source
                       : flow == Flow::AllToRoot ? destination
                                                 : ShapeRef();
  if (std::ranges::find(rootsOnly, 0) != rootsOnly.end())
    return std::nullopt;
  return checkResult(source, destination, members);
}

Problem cclrt::checkSizesLength(int64_t length, int64_t members) {
  if (length == kDynamic || members == kDynamic || length == members)
    return std::nullopt;
  return fmt::format("expected {} sizes, one per member, got {}", members,
                     length);
}

/// The only group size that static extents leave possible, or kDynamic.
static int64_t impliedMembers(const ShapeRule &rule, ShapeRef source,
                              ShapeRef result) {
  auto ratio = [](int64_t whole, int64_t part) {
    return whole > 0 && part > 0 ? fullPieceLength(whole, part) : kDynamic;
  };
  int64_t members = kDynamic;
  if (rule.split == rule.concat)
    return members;
  if (rule.split != ShapeRule::kNoAxis && !rule.hasSizes)
    members = ratio(source[rule.split], result[rule.split]);
  if (members == kDynamic && rule.concat != ShapeRule::kNoAxis && !rule.uneven)
    members = ratio(result[rule.concat], source[rule.concat]);
  return members;
}

Problem ShapeRule::checkResult(ShapeRef source, ShapeRef result,
                               int64_t members) const {
  if (source.size() != result.size())
    return fmt::format("expected a result with {} dimensions, got {}",
                       source.size(), result.size());
  if (members == kDynamic)
    members = impliedMembers(*this, source, result);

  for (int64_t axis = 0; axis < std::ssize(source); ++axis) {
    // Pieces only shrink, so the first and the last bound them all.
    int64_t first = resultExtent(source, axis, members, 0);
    if (first == kDynamic || result[axis] == kDynamic)
      continue;
    bool isCutOrJoined = axis == split || axis == concat;
    int64_t last = isCutOrJoined
                       ? resultExtent(source, axis, members, members - 1)
                       : first;
    if (first != last)
      return fmt::format("expected result axis {} to be dynamic, as it ranges "
                         "from {} to {} over {} members, got {}",
                         axis, first, last, members, result[axis]);
    if (first != result[axis])
      return fmt::format(
          "expected result axis {} to have size {}{}, got {}", axis, first,
          isCutOrJoined ? fmt::format(" in a group of {}", members) : "",
          result[axis]);
  }
  return std::nullopt;
}
