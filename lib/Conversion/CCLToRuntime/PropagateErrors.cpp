//===- PropagateErrors.cpp - Errors return --------------------------------===//

#include "ccl/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_PROPAGATEERRORSPASS
#include "ccl/Conversion/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

/// Adds the block that returns a failure. The runtime frees what is left.
static Block *createFailureExit(IRRewriter &rewriter, func::FuncOp function) {
  Block *exit =
      rewriter.createBlock(&function.getBody(), function.getBody().end());
  Location loc = function.getLoc();
  SmallVector<Value> results = {
      arith::ConstantIntOp::create(rewriter, loc, 1, 32)};
  for (Type type : function.getResultTypes().drop_front())
    results.push_back(ub::PoisonOp::create(rewriter, loc, type));
  func::ReturnOp::create(rewriter, loc, results);
  return exit;
}

static LogicalResult propagateIn(func::FuncOp function) {
  SmallVector<cf::AssertOp> assertions;
  function.walk(
      [&](cf::AssertOp assertion) { assertions.push_back(assertion); });
  if (assertions.empty())
    return success();
  if (function.getNumResults() == 0 ||
      !function.getResultTypes().front().isInteger(32))
    return function.emitOpError(
        "expected a status result: run --convert-ccl-to-runtime first");

  IRRewriter rewriter(function.getContext());
  Block *exit = createFailureExit(rewriter, function);
  // Backwards, so that each split moves only the ops up to the next one.
  for (cf::AssertOp assertion : llvm::reverse(assertions)) {
    if (assertion->getParentOp() != function)
      return assertion.emitOpError()
             << "cannot return from inside '"
             << assertion->getParentOp()->getName() << "'";
    Block *rest = assertion->getBlock()->splitBlock(assertion->getNextNode());
    rewriter.setInsertionPoint(assertion);
    rewriter.replaceOpWithNewOp<cf::CondBranchOp>(assertion, assertion.getArg(),
                                                  rest, exit);
  }
  return success();
}

namespace {
struct PropagateErrors : ccl::impl::PropagateErrorsPassBase<PropagateErrors> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(propagateIn(function)))
        return signalPassFailure();
  }
};
} // namespace
