//===- Stopwatch.h - Elapsed time -----------------------------------------===//

#ifndef CCL_LIB_RUNTIME_STOPWATCH_H
#define CCL_LIB_RUNTIME_STOPWATCH_H

#include <chrono>

namespace cclrt {

/// Works in floating point, so that an infinite time-out needs no special case.
class Stopwatch {
public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         start)
        .count();
  }

private:
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_STOPWATCH_H
