//===- ClaimTensors.cpp - Guards for bufferization ------------------------===//
//
// One-shot bufferization takes the results of calls, loops and switches to be
// writable and apart from each other, without making them so. And its time
// grows with the cube of the length of a chain of ops that work in one buffer.
//
//===----------------------------------------------------------------------===//

#include "ccl/Dialect/CCL/IR/Program.h"
#include "ccl/Dialect/CCL/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_CLAIMTENSORSPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

/// A chain this long is cut where that is free, and one four times as long even
/// where it takes a copy.
static constexpr unsigned kMaxChain = 12;

static void claimYieldedTensors(Operation *terminator) {
  Operation *parent = terminator->getParentOp();
  auto function = dyn_cast<func::FuncOp>(parent);
  auto loop = dyn_cast<scf::ForOp>(parent);
  if (function
          ? isEntry(function)
          : !isa<scf::ForOp, scf::IndexSwitchOp, scf::ExecuteRegionOp>(parent))
    return;
  OpBuilder builder(terminator);
  DenseSet<Value> passed;
  for (OpOperand &yielded : terminator->getOpOperands()) {
    Value value = yielded.get();
    // What only passes through, once, is followed correctly and may be
    // read-only.
    bool passesThrough =
        loop ? value == loop.getRegionIterArg(yielded.getOperandNumber())
             : function && isa<BlockArgument>(value) &&
                   passed.insert(value).second;
    if (isa<RankedTensorType>(value.getType()) && !passesThrough)
      yielded.set(ClaimOp::create(builder, terminator->getLoc(), value,
                                  /*detached=*/false));
  }
}

namespace {
/// Follows the tensors of one block that may share a buffer.
class ChainCutter {
public:
  ChainCutter(Block &block, const bufferization::AnalysisState &state)
      : block(block), state(state) {}

  void run();

private:
  struct Chain {
    unsigned length = 0;
    /// Nothing but its last tensor can still be written to.
    bool isExclusive = true;
  };

  bool sharesBuffer(OpOperand &use) const {
    // Only the analysis itself can answer for a call.
    return isa<func::CallOp>(use.getOwner()) ||
           state.bufferizesToMemoryWrite(use) ||
           state.getAliasingValues(use).getNumAliases() > 0;
  }
  Chain follow(Value tensor);
  Chain findChainInto(Operation &op);
  void cutIfLong(Value tensor, Chain chain);

  Block &block;
  const bufferization::AnalysisState &state;
  DenseMap<Value, Chain> chains;
  DenseSet<Value> followed;
};
} // namespace

/// The chain of an op that takes over the buffer of `tensor`.
ChainCutter::Chain ChainCutter::follow(Value tensor) {
  if (tensor.getParentBlock() != &block)
    return {1, false};
  Chain &chain = chains[tensor];
  if (followed.insert(tensor).second) {
    SmallPtrSet<Operation *, 2> takers;
    for (OpOperand &use : tensor.getUses())
      if (sharesBuffer(use))
        takers.insert(block.findAncestorOpInBlock(*use.getOwner()));
    chain.isExclusive &= takers.size() <= 1;
  }
  return {chain.length + 1, chain.isExclusive};
}

/// For an op that may hand any tensor that it uses to any of its results.
ChainCutter::Chain ChainCutter::findChainInto(Operation &op) {
  Chain joined = {
      0, llvm::count_if(op.getResultTypes(), llvm::IsaPred<TensorType>) == 1};
  op.walk([&](Operation *inner) {
    for (OpOperand &use : inner->getOpOperands()) {
      if (!isa<TensorType>(use.get().getType()) ||
          op.isAncestor(use.get().getParentBlock()->getParentOp()) ||
          !sharesBuffer(use))
        continue;
      Chain chain = follow(use.get());
      joined = {std::max(joined.length, chain.length),
                joined.isExclusive && chain.isExclusive};
    }
  });
  // Some of upstream's walks double with each branch, so those count for more.
  joined.length += op.getNumRegions() > 1 ? 3 : 0;
  return joined;
}

void ChainCutter::cutIfLong(Value tensor, Chain chain) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || chain.length < (chain.isExclusive ? kMaxChain : 4 * kMaxChain)) {
    chains[tensor] = chain;
    return;
  }
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  Value own = tensor;
  if (!chain.isExclusive)
    own = bufferization::AllocTensorOp::create(builder, tensor.getLoc(), type,
                                               ValueRange(), tensor);
  auto cut = ClaimOp::create(builder, tensor.getLoc(), own, /*detached=*/true);
  tensor.replaceAllUsesExcept(cut,
                              chain.isExclusive ? cut : own.getDefiningOp());
}

void ChainCutter::run() {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (llvm::none_of(op.getResultTypes(), llvm::IsaPred<TensorType>))
      continue;
    auto withDestinations = dyn_cast<DestinationStyleOpInterface>(op);
    auto loop = dyn_cast<scf::ForOp>(op);
    if (!withDestinations && !loop) {
      Chain chain = findChainInto(op);
      for (Value result : op.getResults())
        cutIfLong(result, chain);
      continue;
    }
    OperandRange starts =
        loop ? loop.getInitArgs() : withDestinations.getDpsInits();
    for (auto [start, result] : llvm::zip(starts, op.getResults()))
      if (isa<TensorType>(result.getType()))
        cutIfLong(result, follow(start));
  }
}

namespace {
struct ClaimTensors : ccl::impl::ClaimTensorsPassBase<ClaimTensors> {
  void runOnOperation() override {
    bufferization::BufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    bufferization::AnalysisState state(options);
    getOperation().walk([&](Block *block) {
      if (isa<func::ReturnOp, scf::YieldOp>(block->empty() ? getOperation()
                                                           : &block->back()))
        claimYieldedTensors(&block->back());
      ChainCutter(*block, state).run();
    });
  }
};
} // namespace
