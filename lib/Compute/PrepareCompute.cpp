//===- PrepareCompute.cpp - Generic form and fusion -----------------------===//

#include "ccl/Compute/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_PREPARECOMPUTEPASS
#include "ccl/Compute/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;

static bool paysToFuse(OpOperand *operand) {
  auto consumer = cast<linalg::LinalgOp>(operand->getOwner());
  auto producer = operand->get().getDefiningOp<linalg::LinalgOp>();
  // Each element must be used once, or it would be computed again for each use.
  return producer && producer->hasOneUse() &&
         producer->getBlock() == consumer->getBlock() &&
         consumer.getMatchingIndexingMap(operand).isPermutation() &&
         !linalg::isaContractionOpInterface(consumer);
}

/// A constant that is written to would be stored in the library, and copied.
static void fillSplatDestinations(IRRewriter &rewriter, linalg::LinalgOp op) {
  rewriter.setInsertionPoint(op);
  for (OpOperand &destination : op.getDpsInitsMutable()) {
    SplatElementsAttr splat;
    if (!matchPattern(destination.get(), m_Constant(&splat)) ||
        !splat.getElementType().isSignlessIntOrIndexOrFloat())
      continue;
    Location loc = op.getLoc();
    Value element = arith::ConstantOp::create(rewriter, loc,
                                              splat.getSplatValue<TypedAttr>());
    Value empty =
        tensor::EmptyOp::create(rewriter, loc, splat.getType(), ValueRange());
    destination.set(
        linalg::FillOp::create(rewriter, loc, element, empty).getResult(0));
  }
}

namespace {
struct PrepareCompute : ccl::impl::PrepareComputePassBase<PrepareCompute> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](linalg::SoftmaxOp softmax) {
      if (!softmax.hasPureTensorSemantics())
        return;
      FailureOr<SmallVector<Value>> parts =
          softmax.decomposeOperation(rewriter);
      if (succeeded(parts))
        rewriter.replaceOp(softmax, *parts);
    });
    getOperation().walk(
        [&](linalg::LinalgOp op) { fillSplatDestinations(rewriter, op); });
    if (!fuse)
      return;

    SmallVector<Operation *> generics;
    getOperation().walk([&](linalg::LinalgOp op) {
      if (!op.hasPureTensorSemantics())
        return;
      rewriter.setInsertionPoint(op);
      FailureOr<linalg::GenericOp> generic =
          linalg::generalizeNamedOp(rewriter, op);
      generics.push_back(succeeded(generic) ? generic->getOperation()
                                            : op.getOperation());
    });
    RewritePatternSet patterns(&getContext());
    linalg::populateElementwiseOpsFusionPatterns(patterns, paysToFuse);
    // Fusion is optional, so it does not matter whether it converges.
    (void)applyOpPatternsGreedily(generics, std::move(patterns));
  }
};
} // namespace
