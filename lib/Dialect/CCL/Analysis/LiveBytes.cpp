//===- LiveBytes.cpp - Memory over a block --------------------------------===//

#include "ccl/Dialect/CCL/Analysis/LiveBytes.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::ccl;

static bool isView(Operation &op) {
  return isa<ViewLikeOpInterface, tensor::CastOp, tensor::ExtractSliceOp,
             tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
      op);
}

LiveBytes::LiveBytes(Block &block) {
  for (Operation &op : block) {
    int64_t position = size++;
    positions[&op] = position;
    if (isView(op)) {
      if (auto source = lifeIndices.find(op.getOperand(0));
          source != lifeIndices.end())
        lifeIndices.try_emplace(op.getResult(0), size_t{source->second});
      continue;
    }
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        if (Life *life = getLife(operand))
          *life = {std::min(life->first, position), position, life->bytes};
    });

    // A buffer needs its memory only from its first use on.
    bool isAllocation = isa<memref::AllocOp>(op);
    if (op.hasTrait<OpTrait::ConstantLike>() || isa<tensor::EmptyOp>(op))
      continue;
    for (Value result : op.getResults()) {
      std::optional<int64_t> bytes = getStaticBytes(result.getType());
      if (!bytes || !(isAllocation || isa<TensorType>(result.getType())))
        continue;
      lifeIndices[result] = lives.size();
      lives.push_back({isAllocation ? INT64_MAX : position, position, *bytes});
    }
  }
  nodes.resize(4 * std::max<int64_t>(size, 1));
  for (const Life &life : lives)
    add(life.first, life.last, life.bytes);
}

LiveBytes::Life *LiveBytes::getLife(Value value) {
  auto found = lifeIndices.find(value);
  return found == lifeIndices.end() ? nullptr : &lives[found->second];
}

void LiveBytes::add(size_t node, int64_t low, int64_t high, int64_t first,
                    int64_t last, int64_t bytes) {
  if (last < low || high < first || last < first)
    return;
  if (first <= low && high <= last) {
    nodes[node] = {nodes[node].added + bytes, nodes[node].peak + bytes};
    return;
  }
  int64_t middle = (low + high) / 2;
  add(2 * node, low, middle, first, last, bytes);
  add(2 * node + 1, middle + 1, high, first, last, bytes);
  nodes[node].peak = nodes[node].added +
                     std::max(nodes[2 * node].peak, nodes[2 * node + 1].peak);
}

int64_t LiveBytes::find(size_t node, int64_t low, int64_t high, int64_t first,
                        int64_t last) const {
  if (first <= low && high <= last)
    return nodes[node].peak;
  int64_t middle = (low + high) / 2, peak = INT64_MIN;
  if (first <= middle)
    peak = find(2 * node, low, middle, first, last);
  if (last > middle)
    peak = std::max(peak, find(2 * node + 1, middle + 1, high, first, last));
  return nodes[node].added + peak;
}

static int64_t rewriteNested(Operation *op, int64_t spare,
                             BudgetedRewrite rewrite) {
  // Blocks side by side never run at once, so only nesting adds up.
  int64_t most = 0;
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      int64_t own = block.getOps<CollectiveOpInterface>().empty()
                        ? 0
                        : rewrite(block, spare);
      most = std::max(most, own);
      for (Operation &inner : block)
        most =
            std::max(most, own + rewriteNested(&inner, spare - own, rewrite));
    }
  }
  return most;
}

void ccl::rewriteWithinBudget(func::FuncOp function, int64_t cap,
                              BudgetedRewrite rewrite) {
  int64_t spare = cap;
  if (auto left = function->getAttrOfType<IntegerAttr>(kSpareBytesAttr)) {
    spare = left.getValue().getSExtValue();
  } else if (cap < 0) {
    spare = 1 << 20;
    function.walk([&](CollectiveOpInterface op) {
      int64_t bytes = 0;
      for (Type type : op.getReceivedTypes())
        bytes += getStaticBytes(type).value_or(0);
      spare = std::max(spare, bytes);
    });
  }
  int64_t used = rewriteNested(function, spare, rewrite);
  function->setAttr(kSpareBytesAttr,
                    Builder(function).getI64IntegerAttr(spare - used));
}
