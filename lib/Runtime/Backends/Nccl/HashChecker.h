//===- HashChecker.h - Checks with NCCL alone -----------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_NCCL_HASHCHECKER_H
#define CCL_LIB_RUNTIME_BACKENDS_NCCL_HASHCHECKER_H

#include "Backends/Setup.h"
#include "ccl/Support/Fingerprint.h"

#include <map>

namespace cclrt {

/// Checks a context that has no host transport, without making the device wait.
///
/// Each call adds a hash to a running balance, weighted so that the members'
/// terms cancel if they agree. `synchronize` adds up the ranks' balances.
/// Collectives on host data wait for the device anyway, so they compare at
/// once.
class HashChecker final : public Checker {
public:
  explicit HashChecker(Transport &staged) : staged(staged) {}

  void addGroup(const Group &, const Call &) override {}

  void agree(const Call &call, cclrt_device device) override {
    const Group &group = *call.group;
    if (device == CCLRT_CUDA) {
      uint64_t weight = group.position == 0 ? 1 - group.size : 1;
      balance += weight * nextHash(call, {group.index, kWholeGroup});
      return;
    }
    std::vector<uint64_t> all = gatherFromAll(staged, call, call.fingerprint);
    for (int member = 0; member < group.size; ++member)
      if (all[member] != call.fingerprint)
        throw Error(
            CCLRT_MISMATCH,
            describeMismatch(static_cast<int>(group.ranks[group.position]),
                             call.activity->describe(),
                             static_cast<int>(group.ranks[member]),
                             "another operation"));
  }

  void announce(const Call &call, bool) override {
    bool sends = call.kind == CCLRT_SEND;
    uint64_t hash = nextHash(call, {call.group->index, 2 * call.root + sends});
    balance += sends ? hash : -hash;
  }
  void confirm() override {}

  void synchronize(const Call &call) override {
    uint64_t total = 0;
    for (uint64_t term : gatherFromAll(staged, call, balance))
      total += term;
    if (total != 0)
      fail(CCLRT_MISMATCH, "ranks disagree on an operation since the last "
                           "cclrt_synchronize; a context with a host transport "
                           "would name it");
  }

  void reportFailure(const Error &) override {}

private:
  static constexpr int kWholeGroup = -1;

  /// Numbers the calls of each sequence, so that their order counts.
  uint64_t nextHash(const Call &call, std::pair<size_t, int> sequence) {
    return Fingerprint().add(call.fingerprint).add(++counts[sequence]).value();
  }

  Transport &staged;
  std::map<std::pair<size_t, int>, uint64_t> counts;
  uint64_t balance = 0;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_NCCL_HASHCHECKER_H
