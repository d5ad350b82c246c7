//===- Mpi.h - Shared by the parts of the plugin --------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_MPI_MPI_H
#define CCL_LIB_RUNTIME_BACKENDS_MPI_MPI_H

#include "Transport.h"

#include <mpi.h>

namespace cclrt {

inline void checkMpi(int code) {
  if (code == MPI_SUCCESS) [[likely]]
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail(CCLRT_SYSTEM_ERROR, "MPI failed: {}", text.data());
}

inline bool isMpiFinalized() {
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  return isFinalized != 0;
}

/// Starts MPI unless it runs already, and then finalises it at a clean exit.
void initializeMpi(double timeout);

/// After a failure, finalising would wait for ranks that are lost.
void forgoFinalizingMpi();

/// Reports `error` and exits, since MPI cannot give up a call.
[[noreturn]] void endJob(const Error &error);

/// A checker that sends headers over `communicator`, which it takes over.
std::shared_ptr<Checker> makeMpiChecker(MPI_Comm communicator);

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_MPI_MPI_H
