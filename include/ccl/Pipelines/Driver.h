//===- Driver.h - From text to a shared library ---------------------------===//

#ifndef CCL_PIPELINES_DRIVER_H
#define CCL_PIPELINES_DRIVER_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::ccl {

/// Reads a file of IR, or standard input for "-". It refuses text nested deeply
/// enough to overflow the parser's stack. On failure it sets `error`.
std::unique_ptr<llvm::MemoryBuffer> readSource(StringRef path,
                                               std::string &error);

/// The highest of the portable processor levels that this machine reaches.
std::string getHostCpuLevel();

struct LinkOptions {
  std::string cpu;
  unsigned optLevel = 2;
  /// Holds the runtime and the matrix libraries.
  std::string libraryFolder;
};

/// Compiles a module in the LLVM dialect to a shared library. Only the entries
/// and the manifest are exported. `path` is left as it was on failure.
LogicalResult emitSharedLibrary(ModuleOp module, const LinkOptions &options,
                                StringRef path);

/// Makes a crash end in exit status 1, after LLVM's report of it.
void exitWithFailureOnCrash();

} // namespace mlir::ccl

#endif // CCL_PIPELINES_DRIVER_H
