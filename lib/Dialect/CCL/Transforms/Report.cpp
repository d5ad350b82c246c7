//===- Report.cpp - A program in numbers ----------------------------------===//

#include "Optimization.h"
#include "ccl/Dialect/CCL/Analysis/Calls.h"
#include "ccl/Dialect/CCL/Analysis/LiveBytes.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_REPORTPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

/// The most bytes that are live at once while `op` runs, apart from its
/// operands.
static int64_t findPeak(Operation *op, const Calls &calls,
                        const DenseMap<Operation *, int64_t> &functionPeaks) {
  int64_t peak = functionPeaks.lookup(calls.getCallee(op));
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      LiveBytes live(block);
      for (Operation &inner : block) {
        int64_t position = live.getPosition(&inner);
        peak = std::max(peak, live.getPeak(position, position) +
                                  findPeak(&inner, calls, functionPeaks));
      }
    }
  }
  return peak;
}

namespace {
struct Report : ccl::impl::ReportPassBase<Report> {
  using Base::Base;

  void runOnOperation() override {
    int64_t collectives = 0, bytes = 0, peak = 0;
    getOperation().walk([&](CollectiveOpInterface op) {
      if (!op.communicates())
        return;
      ++collectives;
      bytes += getMovedBytes(op).value_or(0);
    });
    Calls calls(getOperation());
    DenseMap<Operation *, int64_t> peaks;
    for (func::FuncOp function : calls.getBottomUp()) {
      int64_t own = findPeak(function, calls, peaks);
      peaks[function] = own;
      peak = std::max(peak, own);
    }

    llvm::errs() << title << ": collectives " << collectives << ", bytes "
                 << bytes;
    if (auto arenas =
            getOperation()->getAttrOfType<DenseI64ArrayAttr>(kArenaBytesAttr))
      llvm::errs() << ", arena " << llvm::sum_of(arenas.asArrayRef()) << "\n";
    else
      llvm::errs() << ", peak memory " << peak << "\n";
    markAllAnalysesPreserved();
  }
};
} // namespace
