//===- SimplifyCollectives.cpp - Cheaper forms ----------------------------===//
//
// Each rule replaces one result, so that it serves ops with many operands too.
// A last sweep drops the operands whose results are left unused.
//
//===----------------------------------------------------------------------===//

#include "Optimization.h"
#include "ccl/Dialect/CCL/Analysis/LiveBytes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_SIMPLIFYCOLLECTIVESPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

static constexpr StringLiteral kName = "simplify";

namespace {
/// One result of a collective that passes may change, with its operand.
struct Transfer {
  CollectiveOpInterface op;
  CollectiveParams params;
  Value source, result;

  explicit operator bool() const { return result != nullptr; }
};

class Simplifier {
public:
  explicit Simplifier(ModuleOp module)
      : uniformity(module), builder(module.getContext()) {}

  void forwardEqualBroadcasts(ModuleOp module);
  void applyRules(ModuleOp module);
  int64_t mergeDuplicates(Block &block, int64_t spare);
  void dropUnused(Block &block);

private:
  Transfer match(Value result, std::optional<cclrt_kind> kind = std::nullopt);
  Transfer matchOnlyUse(Value result, cclrt_kind kind,
                        const CollectiveParams &user);
  Value createLike(const Transfer &model, cclrt_kind kind, int64_t axis,
                   Value source, Type type);
  void replace(Value result, Value replacement, const Twine &reason);

  void dropGroupOfOne(const Transfer &transfer);
  void simplifyPiece(CollectiveOpInterface piece, Value source, Value result);
  void simplifyAllgather(const Transfer &gather);
  void addBeforeReducing(Operation *addition);

  Uniformity uniformity;
  OpBuilder builder;
  /// The order of the collectives, which a block would work out anew after each
  /// insertion.
  DenseMap<Operation *, size_t> order;
};
} // namespace

Transfer Simplifier::match(Value result, std::optional<cclrt_kind> kind) {
  CollectiveOpInterface op = asValueCollective(result.getDefiningOp());
  if (!op || (kind && op.getParams().kind != kind) ||
      !whyUntouchable(op, uniformity).empty())
    return {};
  return {op, op.getParams(),
          op.getSources()[cast<OpResult>(result).getResultNumber()], result};
}

static bool haveSameGroups(const CollectiveParams &lhs,
                           const CollectiveParams &rhs) {
  return getPartitionId(lhs.groups) == getPartitionId(rhs.groups);
}

Transfer Simplifier::matchOnlyUse(Value result, cclrt_kind kind,
                                  const CollectiveParams &user) {
  Transfer transfer = match(result, kind);
  return transfer && result.hasOneUse() && haveSameGroups(transfer.params, user)
             ? transfer
             : Transfer();
}

/// Builds a reduction like `model`, in its place.
Value Simplifier::createLike(const Transfer &model, cclrt_kind kind,
                             int64_t axis, Value source, Type type) {
  CollectiveParams params = {.kind = kind,
                             .reduction = model.params.reduction,
                             .axis = axis,
                             .groups = model.params.groups};
  builder.setInsertionPoint(model.op);
  Operation *created =
      createCollective(builder, model.op->getLoc(), params, type, source);
  size_t place = order.lookup(model.op);
  order[created] = place;
  return created->getResult(0);
}

/// Whether a cast loses no check that the runtime would have made.
static bool castsSafely(Type from, Type to) {
  return from == to || tensor::preservesStaticInformation(to, from);
}

void Simplifier::replace(Value result, Value replacement, const Twine &reason) {
  remarkDone(result.getDefiningOp(), kName, reason);
  builder.setInsertionPoint(result.getDefiningOp());
  if (replacement.getType() != result.getType())
    replacement = tensor::CastOp::create(builder, result.getLoc(),
                                         result.getType(), replacement);
  result.replaceAllUsesWith(replacement);
}

void Simplifier::forwardEqualBroadcasts(ModuleOp module) {
  module.walk([&](BroadcastOp op) {
    for (Value result : op.getResults()) {
      Transfer transfer = match(result);
      // A root known only at run time is checked there.
      if (!transfer || transfer.params.dynamicRoot)
        return;
      ValueFacts facts = uniformity.getFacts(transfer.source);
      if (facts.isExact &&
          uniformity.isUniformIn(facts.value, transfer.params.groups) &&
          (transfer.params.staticRoot.getInt() == 0 || getWorldSize(op)))
        replace(result, transfer.source,
                "removed: all members hold these bits already");
    }
  });
}

void Simplifier::dropGroupOfOne(const Transfer &transfer) {
  const CollectiveParams &params = transfer.params;
  bool keepsOwn = params.kind != CCLRT_PERMUTE ||
                  params.getPermutation().sourceOf(0, 1) == 0;
  if (getCommonGroupSize(transfer.op, params.groups) == 1 && keepsOwn &&
      !params.dynamicRoot && !params.sizes &&
      castsSafely(transfer.source.getType(), transfer.result.getType()))
    replace(transfer.result, transfer.source,
            "removed: its groups have one member");
}

void Simplifier::simplifyPiece(CollectiveOpInterface piece, Value source,
                               Value result) {
  CollectiveParams params = piece.getParams();
  if (params.pinned || params.sizes)
    return;
  if (Transfer sum = matchOnlyUse(source, CCLRT_ALLREDUCE, params)) {
    replace(result,
            createLike(sum, CCLRT_REDUCE_SCATTER, params.axis, sum.source,
                       result.getType()),
            "an allreduce and its piece became a reduce_scatter");
    return;
  }
  Transfer gather = match(source, CCLRT_ALLGATHER);
  if (gather && haveSameGroups(gather.params, params) &&
      !gather.params.uneven && gather.params.axis == params.axis &&
      castsSafely(gather.source.getType(), result.getType()))
    replace(result, gather.source, "an allgather and its piece cancelled");
}

void Simplifier::simplifyAllgather(const Transfer &gather) {
  Transfer scatter =
      matchOnlyUse(gather.source, CCLRT_REDUCE_SCATTER, gather.params);
  if (!scatter || scatter.params.sizes ||
      scatter.params.axis != gather.params.axis ||
      scatter.op->getBlock() != gather.op->getBlock())
    return;
  // Pieces that may differ are an error for an even allgather, which must stay
  // one.
  bool piecesAreEven = !cast<ShapedType>(gather.source.getType())
                            .isDynamicDim(gather.params.axis) &&
                       !cast<ShapedType>(scatter.source.getType())
                            .isDynamicDim(gather.params.axis);
  Type type = scatter.source.getType();
  if ((piecesAreEven || gather.params.uneven) &&
      castsSafely(type, gather.result.getType()))
    replace(gather.result,
            createLike(scatter, CCLRT_ALLREDUCE, 0, scatter.source, type),
            "a reduce_scatter and an allgather became an allreduce");
}

void Simplifier::addBeforeReducing(Operation *addition) {
  Transfer lhs = match(addition->getOperand(0), CCLRT_ALLREDUCE);
  if (!lhs || !lhs.result.hasOneUse() || lhs.params.reduction != Reduction::Sum)
    return;
  Transfer rhs =
      matchOnlyUse(addition->getOperand(1), CCLRT_ALLREDUCE, lhs.params);
  if (!rhs || rhs.params.reduction != Reduction::Sum ||
      lhs.op->getBlock() != addition->getBlock() ||
      rhs.op->getBlock() != addition->getBlock())
    return;
  auto floats = dyn_cast<arith::AddFOp>(addition);
  if (floats &&
      !bitEnumContainsAll(floats.getFastmath(), arith::FastMathFlags::reassoc))
    return remarkMissed(
        addition, kName,
        "adding before the allreduce changes rounding, and needs reassoc");

  // A reduction of the sum can only take the place of the later of the two.
  size_t left = order.lookup(lhs.op), right = order.lookup(rhs.op);
  bool isRightLater =
      left == right ? lhs.op->isBeforeInBlock(rhs.op) : left < right;
  Transfer &later = isRightLater ? rhs : lhs;
  builder.setInsertionPoint(later.op);
  // The members' own sums may overflow where the total does not.
  Value sum =
      floats
          ? Value(arith::AddFOp::create(builder, addition->getLoc(), lhs.source,
                                        rhs.source, floats.getFastmath()))
          : arith::AddIOp::create(builder, addition->getLoc(), lhs.source,
                                  rhs.source);
  Value reduced = createLike(later, CCLRT_ALLREDUCE, 0, sum, sum.getType());
  replace(addition->getResult(0), reduced,
          "two allreduces and their sum became one allreduce");
}

void Simplifier::applyRules(ModuleOp module) {
  size_t place = 0;
  module.walk([&](Operation *op) {
    if (isa<arith::AddFOp, arith::AddIOp>(op))
      return addBeforeReducing(op);
    auto collective = dyn_cast<CollectiveOpInterface>(op);
    if (!collective || !collective.isValueForm())
      return;
    order[op] = ++place;
    for (auto [source, result] :
         llvm::zip(collective.getSources(), op->getResults())) {
      if (isa<pytree::TreeType>(result.getType()))
        continue;
      if (isa<PieceOp>(op))
        simplifyPiece(collective, source, result);
      else if (Transfer transfer = match(result))
        dropGroupOfOne(transfer);
      if (Transfer gather =
              result.use_empty() ? Transfer() : match(result, CCLRT_ALLGATHER))
        simplifyAllgather(gather);
    }
  });
}

int64_t Simplifier::mergeDuplicates(Block &block, int64_t spare) {
  LiveBytes live(block);
  int64_t before = live.getPeak();
  DenseMap<Value, SmallVector<Transfer, 1>> earlier;
  for (auto op : block.getOps<CollectiveOpInterface>()) {
    for (Value result : op->getResults()) {
      Transfer transfer = match(result);
      if (!transfer || result.use_empty())
        continue;
      transfer.params.structure = {};
      SmallVector<Transfer, 1> &alike = earlier[transfer.source];
      Transfer *twin = llvm::find_if(alike, [&](const Transfer &other) {
        return other.params == transfer.params &&
               other.result.getType() == result.getType();
      });
      if (twin == alike.end()) {
        alike.push_back(transfer);
        continue;
      }

      // The first result must now last until the second would have been made.
      LiveBytes::Life *kept = live.getLife(twin->result),
                      *gone = live.getLife(result);
      if (kept && gone) {
        int64_t first = kept->last + 1, last = gone->first - 1;
        if (first <= last &&
            live.getPeak(first, last) + kept->bytes > before + spare) {
          remarkMissed(op, kName,
                       "not merged with its duplicate: " + kOverBudget);
          *twin = transfer;
          continue;
        }
        live.add(first, last, kept->bytes);
        kept->last = std::max(kept->last, gone->last);
      } else if (isa<ShapedType>(result.getType())) {
        remarkMissed(op, kName,
                     "not merged with its duplicate: its size is not known");
        continue;
      }
      replace(result, twin->result, "merged with an earlier duplicate");
    }
  }
  return live.getPeak() - before;
}

/// Goes backwards, so that one sweep removes whole chains.
void Simplifier::dropUnused(Block &block) {
  for (Operation &each : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&each)) {
      each.erase();
      continue;
    }
    for (Region &region : each.getRegions())
      for (Block &inner : llvm::reverse(region))
        dropUnused(inner);

    CollectiveOpInterface op = asValueCollective(&each);
    if (!op || llvm::none_of(op->getResults(),
                             [](Value result) { return result.use_empty(); }))
      continue;
    if (StringRef reason = whyUntouchable(op, uniformity); !reason.empty()) {
      remarkMissed(op, kName, "kept although unused: " + reason);
      continue;
    }
    SmallVector<Value> sources, results;
    for (auto [source, result] :
         llvm::zip_equal(op.getSources(), op->getResults())) {
      if (result.use_empty())
        continue;
      sources.push_back(source);
      results.push_back(result);
    }
    remarkDone(op, kName,
               "removed " + Twine(op->getNumResults() - results.size()) +
                   " unused of " + Twine(op->getNumResults()) + " operands");
    if (!results.empty()) {
      CollectiveParams params = op.getParams();
      params.structure = {};
      builder.setInsertionPointAfter(op);
      Operation *rest =
          createCollective(builder, op.getLoc(), params,
                           ValueRange(results).getTypes(), sources);
      for (auto [old, kept] : llvm::zip_equal(results, rest->getResults()))
        old.replaceAllUsesWith(kept);
    }
    op.erase();
  }
}

namespace {
struct SimplifyCollectives
    : ccl::impl::SimplifyCollectivesPassBase<SimplifyCollectives> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Simplifier simplifier(module);
    // This comes first, while the analysis still knows every value.
    simplifier.forwardEqualBroadcasts(module);
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      rewriteWithinBudget(function, maxExtraBytes,
                          [&](Block &block, int64_t spare) {
                            return simplifier.mergeDuplicates(block, spare);
                          });
    simplifier.applyRules(module);
    simplifier.dropUnused(*module.getBody());
  }
};
} // namespace
