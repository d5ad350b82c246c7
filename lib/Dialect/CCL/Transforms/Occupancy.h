//===- Occupancy.h - Bytes in use over time -------------------------------===//

#ifndef CCL_LIB_DIALECT_CCL_TRANSFORMS_OCCUPANCY_H
#define CCL_LIB_DIALECT_CCL_TRANSFORMS_OCCUPANCY_H

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace mlir::ccl {

/// Which offsets of an arena are taken at which times. A segment tree over time
/// keeps merged ranges of offsets, so that a search costs far less than a look
/// at every buffer that is live.
class Occupancy {
public:
  struct Time {
    int64_t first, last;
  };

  explicit Occupancy(int64_t duration)
      : duration(duration), nodes(4 * duration) {}

  void take(Time time, int64_t offset, int64_t bytes) {
    visit(1, {0, duration - 1}, time, [&](Node &node, bool isCovered) {
      insert(node.atSomeTime, offset, offset + bytes);
      if (isCovered)
        insert(node.throughout, offset, offset + bytes);
    });
  }

  /// The lowest offset from `offset` on with `bytes` free for all of `time`.
  int64_t findFree(Time time, int64_t offset, int64_t bytes) {
    std::vector<const Ranges *> taken;
    visit(1, {0, duration - 1}, time, [&](Node &node, bool isCovered) {
      taken.push_back(isCovered ? &node.atSomeTime : &node.throughout);
    });
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (const Ranges *ranges : taken)
        for (auto next = ranges->upper_bound(offset);
             next != ranges->end() && next->second < offset + bytes; ++next)
          offset = next->first;
    }
    return offset;
  }

private:
  /// Disjoint ranges: each one's beginning, by its end.
  using Ranges = std::map<int64_t, int64_t>;
  struct Node {
    Ranges throughout, atSomeTime;
  };

  static void insert(Ranges &ranges, int64_t begin, int64_t end) {
    for (auto next = ranges.lower_bound(begin);
         next != ranges.end() && next->second <= end;
         next = ranges.erase(next)) {
      begin = std::min(begin, next->second);
      end = std::max(end, next->first);
    }
    ranges[end] = begin;
  }

  /// Visits the nodes that `time` covers, and those above them.
  template <typename Visit>
  void visit(size_t index, Time span, Time time, const Visit &visitNode) {
    if (time.last < span.first || span.last < time.first)
      return;
    bool isCovered = time.first <= span.first && span.last <= time.last;
    visitNode(nodes[index], isCovered);
    if (isCovered)
      return;
    int64_t middle = (span.first + span.last) / 2;
    visit(2 * index, {span.first, middle}, time, visitNode);
    visit(2 * index + 1, {middle + 1, span.last}, time, visitNode);
  }

  int64_t duration;
  std::vector<Node> nodes;
};

} // namespace mlir::ccl

#endif // CCL_LIB_DIALECT_CCL_TRANSFORMS_OCCUPANCY_H
