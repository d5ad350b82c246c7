//===- Watchdog.h - A thread that keeps watch -----------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_LIBRARY_WATCHDOG_H
#define CCL_LIB_RUNTIME_BACKENDS_LIBRARY_WATCHDOG_H

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace cclrt {

/// Calls a function twenty times a second, for libraries with no time-out.
class Watchdog {
public:
  explicit Watchdog(std::function<void()> look)
      : thread([this, look = std::move(look)] {
          std::unique_lock lock(mutex);
          while (!stopping.wait_for(lock, std::chrono::milliseconds(50),
                                    [&] { return isStopped; }))
            look();
        }) {}

  ~Watchdog() {
    {
      std::scoped_lock lock(mutex);
      isStopped = true;
    }
    stopping.notify_one();
    thread.join();
  }

private:
  std::mutex mutex;
  std::condition_variable stopping;
  bool isStopped = false;
  std::thread thread;
};

/// How long a call may still take after a peer has failed. The peer may have
/// done its part first.
inline constexpr double kGraceSeconds = 0.5;

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_LIBRARY_WATCHDOG_H
