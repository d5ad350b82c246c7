//===- Waiter.h - Waiting, and why a wait is vain -------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_SHM_WAITER_H
#define CCL_LIB_RUNTIME_BACKENDS_SHM_WAITER_H

#include "Backends/Shm/Channel.h"

#include <functional>

namespace cclrt::shm {

/// Spins, then sleeps. While it sleeps it looks for the reasons that a wait
/// cannot end: a failure, a rank that is gone, a cycle of waits, the time-out.
class Waiter {
public:
  using Channels = std::span<Channel *const>;

  Waiter(SharedWorld &world, int rank) : world(world), rank(rank) {
    cycle.reserve(world.size());
    missing.reserve(world.size());
  }

  /// Returns when one of the channels polls true.
  void wait(Channels channels);

  /// Fails with both sides of the disagreement that `channel` has found.
  [[noreturn]] void reportMismatch(const Channel &channel);

  /// Sentences on where the other ranks are, each after "; ".
  std::string describePeers(std::span<const int> missing) const;

  /// Moves a library's transfers along, and returns whether there are any. The
  /// awaited rank may need them before it can come.
  std::function<bool()> progress;

private:
  struct Link {
    int rank;
    uint32_t stall, heartbeat;
  };

  bool spin(Channels channels) const;
  void sleepUntilReady(Channels channels);
  void diagnose(Channels channels, double seconds);
  void findCycle();
  void failIfDeadlocked();

  SharedWorld &world;
  int rank;
  /// Ranks that seemed to wait for each other at an earlier look.
  std::vector<Link> cycle;
  /// Reused, so that a long wait allocates nothing.
  std::vector<int> missing;
};

} // namespace cclrt::shm

#endif // CCL_LIB_RUNTIME_BACKENDS_SHM_WAITER_H
