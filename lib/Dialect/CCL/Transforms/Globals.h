//===- Globals.h - Globals of each rank -----------------------------------===//

#ifndef CCL_LIB_DIALECT_CCL_TRANSFORMS_GLOBALS_H
#define CCL_LIB_DIALECT_CCL_TRANSFORMS_GLOBALS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ccl {

inline constexpr int64_t kArenaAlignment = 64;

/// Moves mutable globals, and on a GPU all of them, to the start of the arena,
/// and adds the function that fills them in. Returns the bytes that they take.
FailureOr<int64_t> moveGlobalsToArena(ModuleOp module);

} // namespace mlir::ccl

#endif // CCL_LIB_DIALECT_CCL_TRANSFORMS_GLOBALS_H
