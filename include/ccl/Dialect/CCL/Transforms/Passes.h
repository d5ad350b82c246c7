//===- Passes.h - Passes on ccl programs ----------------------------------===//

#ifndef CCL_DIALECT_CCL_TRANSFORMS_PASSES_H
#define CCL_DIALECT_CCL_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir {
namespace func {
class FuncOp;
} // namespace func

namespace ccl {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"

/// The category of the optimiser's remarks.
inline constexpr StringLiteral kRemarkCategory = "ccl";

/// Teaches one-shot bufferization about the `_into` ops and `ccl.send`.
void registerBufferizationModels(DialectRegistry &registry);

/// Gives each static memref result of `entry` an argument marked `ccl.result`,
/// and each dynamic one an allocation of its own. A second call does nothing.
void moveResultsToArguments(func::FuncOp entry);

} // namespace ccl
} // namespace mlir

#endif // CCL_DIALECT_CCL_TRANSFORMS_PASSES_H
