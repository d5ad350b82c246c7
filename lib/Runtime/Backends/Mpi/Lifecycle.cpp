//===- Lifecycle.cpp - Starting and ending MPI ----------------------------===//

#include "Backends/Library/Watchdog.h"
#include "Backends/Mpi/Mpi.h"
#include "Stopwatch.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

using namespace cclrt;

static std::atomic<bool> hasAnyFailed;

void cclrt::forgoFinalizingMpi() { hasAnyFailed = true; }

void cclrt::endJob(const Error &error) {
  fmt::print(stderr, "error: {} (MPI cannot give up a call, so the job ends)\n",
             error.what());
  std::fflush(nullptr);
  // The launcher ends the other ranks when one exits unfinalised.
  _exit(1);
}

/// Starting and ending MPI wait for all ranks too, and are slow by themselves.
static Watchdog watchLifecycle(const char *function, double timeout) {
  double limit = std::max(timeout, 10.0);
  return Watchdog([=, stopwatch = Stopwatch()] {
    if (stopwatch.seconds() > limit)
      endJob({CCLRT_TIMED_OUT,
              fmt::format("timed out after {} s in {}", limit, function)});
  });
}

void cclrt::initializeMpi(double timeout) {
  static std::once_flag once;
  static const double firstTimeout = timeout;
  std::call_once(once, [] {
    int isInitialized = 0, provided = 0;
    checkMpi(MPI_Initialized(&isInitialized));
    if (isInitialized)
      return;
    Watchdog watchdog = watchLifecycle("MPI_Init", firstTimeout);
    checkMpi(
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    on_exit(
        [](int status, void *) {
          if (status != 0 || hasAnyFailed || isMpiFinalized())
            return;
          Watchdog watchdog = watchLifecycle("MPI_Finalize", firstTimeout);
          MPI_Finalize();
        },
        nullptr);
  });
  int version = 0, subversion = 0;
  checkMpi(MPI_Get_version(&version, &subversion));
  if (version < 3)
    fail(CCLRT_UNAVAILABLE, "expected MPI 3.0 or later, got {}.{}", version,
         subversion);
  if (isMpiFinalized())
    fail(CCLRT_UNAVAILABLE, "MPI has been finalised and cannot start again");
}
