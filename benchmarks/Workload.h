//===- Workload.h - One collective on two ranks ---------------------------===//

#ifndef CCL_BENCHMARKS_WORKLOAD_H
#define CCL_BENCHMARKS_WORKLOAD_H

#include "ccl/Support/ElementType.h"
#include "ccl/Support/Kind.h"

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace bench {

inline constexpr int kRanks = 2;

/// A sum, rooted at rank 0 if it has a root. A send stands for a round trip.
struct Workload {
  std::string entry;
  cclrt_kind kind;
  cclrt_type type;
  /// Of the larger buffer.
  size_t bytes;
  /// Pieces are cut along the second of two axes; the first has this length.
  size_t rows;
  /// How many separate tensors the buffer stands for.
  size_t tensors;

  const cclrt::KindInfo &info() const { return cclrt::kKinds[kind]; }
  size_t elements() const { return bytes / cclrt::bytesOf(type); }
  size_t sourceBytes() const {
    return info().joins && !info().splits ? bytes / kRanks : bytes;
  }
  /// A broadcast works in place, as MPI's does.
  bool isInPlace() const { return kind == CCLRT_BROADCAST; }

  /// Writes what `rank` gives in the call with this number, if it gives
  /// anything.
  void fill(char *source, int rank, size_t call) const;
  bool isRight(const char *result, int rank, size_t call) const;
};

struct Buffers {
  char *source, *destination;
};

/// Makes one call on one rank.
using Call = std::function<void()>;

/// The ways to do a workload by hand with MPI. The fastest is the peer.
std::vector<Call> makeMpiCalls(const Workload &workload, int rank,
                               Buffers buffers, Buffers scratch);

/// The plainest exchange between two threads, with no checks, or nothing.
Call makeFloorCall(const Workload &workload, int rank,
                   std::span<const Buffers, kRanks> buffers);

} // namespace bench

#endif // CCL_BENCHMARKS_WORKLOAD_H
