//===- Kind.h - What each operation does ----------------------------------===//
//
// One table describes the operations, so that neither the compiler nor the
// runtime has to switch over them.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_SUPPORT_KIND_H
#define CCL_SUPPORT_KIND_H

#include "ccl-c/Types.h"

#include <array>
#include <string_view>

namespace cclrt {

/// Who sends to whom.
enum class Flow : uint8_t {
  AllToAll,
  AllToRoot,
  RootToAll,
  Pairs,
  Local,
  ToPeer,
  FromPeer,
};

struct KindInfo {
  std::string_view name;
  Flow flow;
  /// Each receiver gets its own piece of the source.
  bool splits = false;
  /// The destination joins what the senders give.
  bool joins = false;
  /// The destination is the reduction of what the senders give.
  bool reduces = false;

  constexpr bool isPointToPoint() const {
    return flow == Flow::ToPeer || flow == Flow::FromPeer;
  }
  /// Whether the operation names a root or a peer.
  constexpr bool namesMember() const {
    return flow == Flow::AllToRoot || flow == Flow::RootToAll ||
           isPointToPoint();
  }
  constexpr std::string_view memberRole() const {
    return isPointToPoint() ? "peer" : "root";
  }
  /// Whether a destination may be its own source.
  constexpr bool worksInPlace() const {
    return !splits && !joins && flow != Flow::Pairs;
  }
  /// Whether all members of a group receive the same bits.
  constexpr bool givesAllTheSame() const {
    return !splits && (flow == Flow::AllToAll || flow == Flow::RootToAll);
  }
};

/// Indexed by cclrt_kind.
inline constexpr std::array<KindInfo, 13> kKinds = {{
    {.name = "allreduce", .flow = Flow::AllToAll, .reduces = true},
    {.name = "reduce", .flow = Flow::AllToRoot, .reduces = true},
    {.name = "broadcast", .flow = Flow::RootToAll},
    {.name = "scatter", .flow = Flow::RootToAll, .splits = true},
    {.name = "gather", .flow = Flow::AllToRoot, .joins = true},
    {.name = "allgather", .flow = Flow::AllToAll, .joins = true},
    {.name = "reduce_scatter",
     .flow = Flow::AllToAll,
     .splits = true,
     .reduces = true},
    {.name = "alltoall", .flow = Flow::AllToAll, .splits = true, .joins = true},
    {.name = "permute", .flow = Flow::Pairs},
    {.name = "piece", .flow = Flow::Local, .splits = true},
    {.name = "send", .flow = Flow::ToPeer},
    {.name = "recv", .flow = Flow::FromPeer},
    {.name = "barrier", .flow = Flow::AllToAll},
}};

constexpr std::string_view nameOf(cclrt_kind kind) { return kKinds[kind].name; }

} // namespace cclrt

#endif // CCL_SUPPORT_KIND_H
