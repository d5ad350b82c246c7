//===- MpiPlugin.h - The boundary of the MPI plugin -----------------------===//
//
// The code that calls MPI is a library of its own, which the runtime loads on
// demand. So one build runs with and without MPI.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_MPI_MPIPLUGIN_H
#define CCL_LIB_RUNTIME_BACKENDS_MPI_MPIPLUGIN_H

#include "Backends/Library/Library.h"

namespace cclrt {

class MpiLibrary : public Library {
public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// A checker that needs no shared memory.
  virtual std::shared_ptr<Checker> makeChecker() = 0;
  /// Names the checker that the watchdog asks about the other ranks.
  virtual void setChecker(std::shared_ptr<Checker> checker) = 0;
};

/// Duplicates `*communicator`, or MPI's world if that is null.
extern "C" CCLRT_API MpiLibrary *cclrtOpenMpi(const void *communicator,
                                              double timeout);

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_MPI_MPIPLUGIN_H
