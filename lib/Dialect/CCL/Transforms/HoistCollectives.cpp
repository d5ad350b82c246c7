//===- HoistCollectives.cpp - Out of loops --------------------------------===//

#include "Optimization.h"
#include "ccl/Dialect/CCL/Analysis/Calls.h"
#include "ccl/Dialect/CCL/Analysis/LiveBytes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_HOISTCOLLECTIVESPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

static constexpr StringLiteral kName = "hoist";

namespace {
class Hoister {
public:
  explicit Hoister(ModuleOp module) : uniformity(module) {
    Calls calls(module);
    module.walk([&](CollectiveOpInterface op) {
      if (op.communicates() && !whyUntouchable(op, uniformity).empty())
        calls.insertWithEnclosing(op, obstacles);
    });
  }

  /// Returns by how much the peak inside the loops has grown.
  int64_t hoistFrom(Block &body, int64_t spare);

private:
  /// The outermost loop that `op` can leave, or null.
  scf::ForOp findOutermostLoop(CollectiveOpInterface op,
                               DenseMap<Block *, Operation *> &firstObstacles);

  Uniformity uniformity;
  /// A rank may be waiting in one of these for a rank that has not reached the
  /// loop, so no collective may pass them.
  DenseSet<Operation *> obstacles;
};
} // namespace

scf::ForOp
Hoister::findOutermostLoop(CollectiveOpInterface op,
                           DenseMap<Block *, Operation *> &firstObstacles) {
  scf::ForOp outermost;
  Operation *inner = op;
  while (auto loop = dyn_cast<scf::ForOp>(inner->getParentOp())) {
    if (!llvm::all_of(op->getOperands(), [&](Value operand) {
          return loop.isDefinedOutsideOfLoop(operand);
        }))
      break;
    // If the loop may not run, the op must be one that cannot fail.
    std::optional<APInt> trips = loop.getStaticTripCount();
    if (trips ? trips->isZero()
              : op.getParams().dynamicRoot || op.getParams().sizes)
      break;
    auto [entry, isNew] = firstObstacles.try_emplace(loop.getBody());
    if (isNew)
      for (Operation &each : llvm::reverse(*loop.getBody()))
        if (obstacles.contains(&each))
          entry->second = &each;
    if (entry->second && entry->second->isBeforeInBlock(inner)) {
      remarkMissed(op, kName,
                   "it would pass communication that must keep its order");
      break;
    }
    inner = outermost = loop;
  }
  return outermost;
}

int64_t Hoister::hoistFrom(Block &body, int64_t spare) {
  if (!isa<scf::ForOp>(body.getParentOp()))
    return 0;
  LiveBytes live(body);
  int64_t before = live.getPeak(), end = live.getPosition(&body.back());
  int64_t beyondThisLoop = 0;
  DenseMap<Block *, Operation *> firstObstacles;
  for (Operation &each : llvm::make_early_inc_range(body)) {
    CollectiveOpInterface op = asValueCollective(&each);
    scf::ForOp loop = op ? findOutermostLoop(op, firstObstacles) : scf::ForOp();
    if (!loop)
      continue;
    std::optional<int64_t> bytes = getStaticBytes(op.getReceivedTypes());
    StringRef reason =
        bytes ? whyUntouchable(op, uniformity) : "its size is not known";
    if (!bytes || !reason.empty()) {
      remarkMissed(op, kName, reason);
      continue;
    }

    // The results become live through the whole loop, and any loop around it.
    int64_t beyond = loop != body.getParentOp() ? *bytes : 0;
    auto extend = [&](int64_t sign) {
      for (Value result : op->getResults()) {
        if (LiveBytes::Life *life = live.getLife(result)) {
          live.add(0, life->first - 1, sign * life->bytes);
          live.add(life->last + 1, end, sign * life->bytes);
        }
      }
    };
    extend(+1);
    if (std::max(live.getPeak() - before, beyondThisLoop + beyond) > spare) {
      extend(-1);
      remarkMissed(op, kName, kOverBudget);
      continue;
    }
    beyondThisLoop += beyond;
    op->moveBefore(loop);
    remarkDone(op, kName, "hoisted out of its loop");
  }
  return std::max(live.getPeak() - before, beyondThisLoop);
}

namespace {
struct HoistCollectives
    : ccl::impl::HoistCollectivesPassBase<HoistCollectives> {
  using Base::Base;

  void runOnOperation() override {
    WalkResult search = getOperation().walk([](CollectiveOpInterface op) {
      return isa<scf::ForOp>(op->getParentOp()) ? WalkResult::interrupt()
                                                : WalkResult::advance();
    });
    if (!search.wasInterrupted())
      return markAllAnalysesPreserved();
    Hoister hoister(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      rewriteWithinBudget(function, maxExtraBytes,
                          [&](Block &block, int64_t spare) {
                            return hoister.hoistFrom(block, spare);
                          });
  }
};
} // namespace
