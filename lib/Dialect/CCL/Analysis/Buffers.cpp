//===- Buffers.cpp - What memrefs share -----------------------------------===//

#include "ccl/Dialect/CCL/Analysis/Buffers.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

using namespace mlir;
using namespace mlir::ccl;

Value ccl::getUnderlyingBuffer(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return buffer;
}

Value ccl::stripReshapes(Value buffer) {
  while (isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                         memref::ExpandShapeOp>(buffer.getDefiningOp()))
    buffer = buffer.getDefiningOp()->getOperand(0);
  return buffer;
}

static bool isAllocation(Value buffer) {
  return isa_and_present<memref::AllocOp, memref::AllocaOp>(
      buffer.getDefiningOp());
}

static FunctionOpInterface getFunctionOfArgument(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument || !argument.getOwner()->isEntryBlock())
    return {};
  return dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
}

bool ccl::mayOverlap(Value lhs, Value rhs) {
  lhs = getUnderlyingBuffer(lhs);
  rhs = getUnderlyingBuffer(rhs);
  if (lhs == rhs)
    return true;
  // The runtime refuses arguments of an entry that overlap one that is written.
  FunctionOpInterface function = getFunctionOfArgument(lhs);
  if (function && getFunctionOfArgument(rhs))
    return !isEntry(function);
  auto isOwnBuffer = [](Value buffer) {
    return isAllocation(buffer) || getFunctionOfArgument(buffer);
  };
  return !isOwnBuffer(lhs) || !isOwnBuffer(rhs);
}

bool ccl::mustOverlap(Value lhs, Value rhs) {
  auto isEmpty = [](Value buffer) {
    auto type = dyn_cast<MemRefType>(buffer.getType());
    return !type || llvm::is_contained(type.getShape(), 0);
  };
  if (isEmpty(lhs) || isEmpty(rhs))
    return false;
  lhs = stripReshapes(lhs);
  rhs = stripReshapes(rhs);
  if (lhs == rhs || lhs == getUnderlyingBuffer(rhs) ||
      rhs == getUnderlyingBuffer(lhs))
    return true;
  auto left = lhs.getDefiningOp<memref::SubViewOp>(),
       right = rhs.getDefiningOp<memref::SubViewOp>();
  return left && right && left.getSource() == right.getSource() &&
         left.hasUnitStride() && right.hasUnitStride() &&
         ValueBoundsConstraintSet::areOverlappingSlices(
             lhs.getContext(), HyperrectangularSlice(left),
             HyperrectangularSlice(right))
             .value_or(false);
}

Operation *ccl::findDisturbance(Operation *op, ValueRange sources,
                                ValueRange destinations,
                                function_ref<bool(Value, Value)> overlaps,
                                bool fearUnknown) {
  auto disturbs = [&](const MemoryEffects::EffectInstance &effect) {
    Value touched = effect.getValue();
    if (isa<MemoryEffects::Allocate>(effect.getEffect()))
      return false;
    if (!touched)
      return fearUnknown;
    auto hits = [&](Value buffer) { return overlaps(buffer, touched); };
    return llvm::any_of(destinations, hits) ||
           (!isa<MemoryEffects::Read>(effect.getEffect()) &&
            llvm::any_of(sources, hits));
  };
  Operation *found = nullptr;
  op->walk([&](Operation *inner) {
    SmallVector<MemoryEffects::EffectInstance> effects;
    auto interface = dyn_cast<MemoryEffectOpInterface>(inner);
    if (interface)
      interface.getEffects(effects);
    bool isUnknown =
        !interface && !inner->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
    if (!(isUnknown && fearUnknown) && llvm::none_of(effects, disturbs))
      return WalkResult::advance();
    found = inner;
    return WalkResult::interrupt();
  });
  return found;
}
