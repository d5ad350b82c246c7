//===- Counterparts.cpp - Which ops may pair ------------------------------===//

#include "ccl/Dialect/CCL/Analysis/Counterparts.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

#include <map>

using namespace mlir;
using namespace mlir::ccl;

static CollectiveOpInterface asPairingCollective(Operation *op) {
  auto collective = dyn_cast<CollectiveOpInterface>(op);
  bool pairs = collective && collective.communicates() &&
               !collective.getInfo().isPointToPoint();
  return pairs ? collective : CollectiveOpInterface();
}

Counterparts::Counterparts(Operation *module) {
  Calls calls(module);
  DenseSet<Operation *> communicating = calls.findCommunicating(module);
  module->walk([&](Operation *op) {
    if (asPairingCollective(op))
      indices.try_emplace(op, indices.size() + 1);
  });
  classes.grow(indices.size() + 1);

  module->walk([&](Operation *op) {
    if (!communicating.contains(op))
      return;
    SmallVector<SmallVector<CollectiveOpInterface>> arms;
    auto addToArm = [&](Operation *inner) {
      if (CollectiveOpInterface collective = asPairingCollective(inner))
        arms.back().push_back(collective);
    };
    if (op->getNumRegions() > 1 && !isa<LoopLikeOpInterface>(op)) {
      for (Region &region : op->getRegions()) {
        arms.emplace_back();
        calls.walkReachable(region, addToArm);
      }
    }
    // Any two blocks of a region may lie on the arms of a branch.
    if (op->getNumRegions() == 1 && !op->getRegion(0).hasOneBlock()) {
      arms.emplace_back();
      calls.walkReachable(op->getRegion(0), addToArm);
      arms.push_back(arms.back());
    }
    joinAcrossArms(arms);
  });
  classes.compress();
}

void Counterparts::joinAcrossArms(
    ArrayRef<SmallVector<CollectiveOpInterface>> arms) {
  struct Alike {
    SmallVector<unsigned> members;
    size_t firstArm = 0, lastArm = 0;
  };
  std::map<std::pair<cclrt_kind, uint64_t>, Alike> kinds;
  for (auto [arm, ops] : llvm::enumerate(arms)) {
    for (CollectiveOpInterface op : ops) {
      CollectiveParams params = op.getParams();
      Alike &alike =
          kinds
              .try_emplace({params.kind, getPartitionId(params.groups)},
                           Alike{{}, arm})
              .first->second;
      alike.members.push_back(indices.lookup(op));
      alike.lastArm = arm;
    }
  }
  for (const Alike &alike : llvm::make_second_range(kinds))
    if (alike.firstArm != alike.lastArm)
      for (unsigned member : alike.members)
        classes.join(alike.members.front(), member);
}
