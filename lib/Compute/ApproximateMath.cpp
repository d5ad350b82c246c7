//===- ApproximateMath.cpp - Functions that vectorise ---------------------===//

#include "ccl/Compute/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "ccl/Compute/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;

namespace {
struct ApproximateMath : ccl::impl::ApproximateMathPassBase<ApproximateMath> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
      return llvm::is_contained({"exp", "tanh", "erf"}, name);
    });
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
