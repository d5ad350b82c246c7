//===- LegalizeToDPS.cpp - Destinations -----------------------------------===//

#include "ResultSizes.h"
#include "ccl/Dialect/CCL/Analysis/Counterparts.h"
#include "ccl/Dialect/CCL/Analysis/Uniformity.h"
#include "ccl/Dialect/CCL/IR/Program.h"
#include "ccl/Dialect/CCL/Transforms/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::ccl {
#define GEN_PASS_DEF_LEGALIZETODPSPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

static bool isScalar(Value value) { return !isa<ShapedType>(value.getType()); }

static bool hasDynamicShape(Value value) {
  return !isScalar(value) &&
         !cast<ShapedType>(value.getType()).hasStaticShape();
}

static bool hasDynamicResult(CollectiveOpInterface op) {
  return op.isValueForm() && llvm::any_of(op->getResults(), hasDynamicShape);
}

/// Whether the op's own types call for sizes, from the compiler or the runtime.
static bool lacksSizes(CollectiveOpInterface op) {
  CollectiveParams params = op.getParams();
  return hasDynamicResult(op) ||
         (params.kind == CCLRT_SCATTER && !params.sizes && !params.extents &&
          llvm::any_of(op->getOperands(), hasDynamicShape));
}

/// Whether the shape of a result may depend on those of other ranks' sources.
static bool mayLearnSizes(CollectiveOpInterface op) {
  return op.getInfo().flow == cclrt::Flow::RootToAll ||
         op.getParams().getShapeRule().joinsUnevenly();
}

/// The length of the axis that `piece` was cut from by the piece rule, in the
/// way that `gather` joins it.
static std::optional<int64_t> findWholeLength(Value piece,
                                              const CollectiveParams &gather) {
  auto cut = piece.getDefiningOp<CollectiveOpInterface>();
  if (!cut || !cut.isValueForm())
    return std::nullopt;
  CollectiveParams params = cut.getParams();
  if (!params.getInfo().splits || params.getInfo().joins || params.sizes ||
      params.axis != gather.axis ||
      getPartitionId(params.groups) != getPartitionId(gather.groups))
    return std::nullopt;
  Value whole = cut.getSources()[cast<OpResult>(piece).getResultNumber()];
  int64_t length = cast<ShapedType>(whole.getType()).getDimSize(params.axis);
  return ShapedType::isStatic(length) ? std::optional(length) : std::nullopt;
}

static SizeKnowledge findSizeKnowledge(CollectiveOpInterface op,
                                       Uniformity &uniformity) {
  // A counterpart in another arm might know less, and would wait for sizes.
  if (!uniformity.runsTogether(op))
    return {};
  CollectiveParams params = op.getParams();
  SizeKnowledge knowledge;
  knowledge.sourcesAgree = llvm::all_of(op.getSources(), [&](Value source) {
    ValueFacts facts = uniformity.getFacts(source);
    return !hasDynamicShape(source) ||
           (facts.isExact &&
            uniformity.isUniformIn(facts.shape, params.groups));
  });
  if (!params.uneven || params.getInfo().splits)
    return knowledge;
  for (Value source : op.getSources()) {
    std::optional<int64_t> length = findWholeLength(source, params);
    if (!length)
      return {knowledge.sourcesAgree};
    knowledge.wholeLengths.push_back(*length);
  }
  return knowledge;
}

namespace {
class Legalizer {
public:
  explicit Legalizer(MLIRContext *context)
      : builder(UnknownLoc::get(context), context) {}

  void legalize(CollectiveOpInterface op, const SizeKnowledge &knowledge);

private:
  Value allocate(Type type, const ResultSizes::Shape &sizes);
  Value chooseDestination(CollectiveOpInterface op, Value source, Type type,
                          const ResultSizes::Shape &sizes);
  bool sliceLocally(CollectiveOpInterface op);

  ImplicitLocOpBuilder builder;
  Attribute hostSpace;
};
} // namespace

/// Makes a tensor of `type`, or one on the host that holds a scalar of it.
Value Legalizer::allocate(Type type, const ResultSizes::Shape &sizes) {
  auto tensorType = dyn_cast<RankedTensorType>(type);
  SmallVector<Value> dynamicSizes;
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (tensorType.isDynamicDim(axis))
      dynamicSizes.push_back(
          getValueOrCreateConstantIndexOp(builder, builder.getLoc(), size));
  auto allocation = bufferization::AllocTensorOp::create(
      builder, tensorType ? tensorType : RankedTensorType::get({}, type),
      dynamicSizes);
  if (!tensorType && hostSpace)
    allocation.setMemorySpaceAttr(hostSpace);
  return allocation;
}

/// Offers the source as the destination where it may be dead. Bufferization
/// decides, and otherwise allocates without copying.
Value Legalizer::chooseDestination(CollectiveOpInterface op, Value source,
                                   Type type, const ResultSizes::Shape &sizes) {
  auto argument = dyn_cast<BlockArgument>(source);
  auto function =
      dyn_cast<FunctionOpInterface>(source.getParentBlock()->getParentOp());
  bool isReadOnly = argument && function &&
                    argument.getOwner()->isEntryBlock() && isEntry(function) &&
                    !function.getArgAttr(argument.getArgNumber(), kDonateAttr);
  // A slice would be strided, and a broadcast may change the sizes.
  bool fits =
      op.getInfo().worksInPlace() &&
      !source.getDefiningOp<tensor::ExtractSliceOp>() &&
      (op.getParams().kind != CCLRT_BROADCAST || !hasDynamicShape(source));
  if (fits && !isReadOnly)
    return source;
  return allocate(type, sizes);
}

/// A piece needs no copy, once the compiler has checked it against the group.
bool Legalizer::sliceLocally(CollectiveOpInterface op) {
  CollectiveParams params = op.getParams();
  if (params.sizes || !getWorldSize(op))
    return false;
  auto pairs = llvm::zip_equal(op.getSources(), op->getResults());
  // Upstream takes any slice of an empty tensor for one out of bounds.
  for (auto [source, result] : pairs)
    for (auto [given, claimed] : llvm::zip_equal(getShape(source.getType()),
                                                 getShape(result.getType())))
      if (given == 0 ||
          (ShapedType::isDynamic(given) && ShapedType::isStatic(claimed)))
        return false;

  for (auto [source, result] : pairs) {
    auto type = cast<RankedTensorType>(result.getType());
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(builder, builder.getLoc(), source);
    SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0));
    SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
    OpFoldResult &length = sizes[params.axis];
    std::tie(offsets[params.axis], length) =
        ResultSizes(builder, op)
            .getOwnPiece(getValueOrCreateConstantIndexOp(
                builder, builder.getLoc(), length));
    if (!type.isDynamicDim(params.axis))
      length = builder.getIndexAttr(type.getDimSize(params.axis));
    Value slice = tensor::ExtractSliceOp::create(builder, source, offsets,
                                                 sizes, strides);
    result.replaceAllUsesWith(
        builder.createOrFold<tensor::CastOp>(type, slice));
  }
  return true;
}

void Legalizer::legalize(CollectiveOpInterface op,
                         const SizeKnowledge &knowledge) {
  builder.setInsertionPoint(op);
  builder.setLoc(op.getLoc());
  hostSpace = getHostSpace(op);
  CollectiveParams params = op.getParams();
  ResultSizes resultSizes(builder, op);

  // A receiver in value form needs the sizes, so every sender gives them.
  bool needsSizes =
      params.getInfo().isPointToPoint() && !params.sized &&
      llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   hasDynamicShape);
  if (!op.isValueForm() && needsSizes) {
    resultSizes.exchangeWithPeer();
    op->setAttr("sized", builder.getUnitAttr());
  }
  params.sized |= needsSizes;
  if (!op.isValueForm() && knowledge.exchangesAll) {
    resultSizes.compute(knowledge);
    params.extents = resultSizes.getExtents();
    op->replaceAllUsesWith(
        createCollective(builder, op.getLoc(), params, op->getResultTypes(),
                         op.getSources(), op.getDestinations()));
    return op.erase();
  }
  if (!op.isValueForm() && llvm::none_of(op.getSources(), isScalar))
    return;
  if (params.kind == CCLRT_PIECE && sliceLocally(op))
    return op.erase();

  SmallVector<ResultSizes::Shape> shapes;
  if (op.isValueForm())
    shapes = resultSizes.compute(knowledge);
  params.extents = resultSizes.getExtents();

  // One op serves one kind of memory: the tensors' or, on a GPU, the scalars'.
  struct Part {
    SmallVector<Value> sources, destinations, results;
  };
  std::array<Part, 2> parts;
  for (auto [source, result, shape] :
       llvm::zip_longest(op.getSources(), op->getResults(), shapes)) {
    Value known = source ? *source : *result;
    Part &part = parts[hostSpace && isScalar(known)];
    if (source)
      part.sources.push_back(
          !isScalar(known) ? known
                           : tensor::InsertOp::create(
                                 builder, known, allocate(known.getType(), {}),
                                 ValueRange()));
    if (!result || !shape)
      continue;
    part.results.push_back(*result);
    part.destinations.push_back(
        source ? chooseDestination(op, part.sources.back(), result->getType(),
                                   *shape)
               : allocate(result->getType(), *shape));
  }

  for (const Part &part : parts) {
    if (part.sources.empty() && part.results.empty())
      continue;
    Operation *into = createCollective(builder, op.getLoc(), params,
                                       ValueRange(part.destinations).getTypes(),
                                       part.sources, part.destinations);
    for (auto [old, filled] :
         llvm::zip_equal(part.results, into->getResults())) {
      Value(old).replaceAllUsesWith(
          isScalar(old)
              ? tensor::ExtractOp::create(builder, filled, ValueRange())
              : Value(filled));
    }
  }
  op.erase();
}

using Worklist =
    SmallVector<std::pair<CollectiveOpInterface, SizeKnowledge>, 0>;

/// Counterparts may differ in form and in which sizes are static. If one of
/// them needs an exchange, all must make the same one.
static void alignCounterparts(Operation *module, Uniformity &uniformity,
                              Worklist &ops) {
  auto apart = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_filter_range(ops, [&](auto &entry) {
        return mayLearnSizes(entry.first) &&
               !uniformity.runsTogether(entry.first);
      })));
  if (apart.size() < 2)
    return;
  Counterparts counterparts(module);
  DenseSet<unsigned> exchanging;
  for (auto *entry : apart)
    if (lacksSizes(entry->first))
      exchanging.insert(counterparts.getClass(entry->first));
  for (auto *entry : apart)
    entry->second.exchangesAll =
        exchanging.contains(counterparts.getClass(entry->first));
}

namespace {
struct LegalizeToDPS : ccl::impl::LegalizeToDPSPassBase<LegalizeToDPS> {
  void runOnOperation() override {
    Worklist ops;
    std::optional<Uniformity> uniformity;
    WalkResult walk =
        getOperation().walk([&](CollectiveOpInterface op) -> WalkResult {
          auto isTree = llvm::IsaPred<pytree::TreeType>;
          if (llvm::any_of(op->getOperandTypes(), isTree) ||
              llvm::any_of(op->getResultTypes(), isTree))
            return op->emitOpError(
                "expected flattened pytrees: run --ccl-flatten-pytrees first");
          SizeKnowledge &knowledge =
              ops.emplace_back(op, SizeKnowledge()).second;
          if (!uniformity && lacksSizes(op))
            uniformity.emplace(getOperation());
          if (uniformity && hasDynamicResult(op))
            knowledge = findSizeKnowledge(op, *uniformity);
          return WalkResult::advance();
        });
    if (walk.wasInterrupted())
      return signalPassFailure();
    if (uniformity)
      alignCounterparts(getOperation(), *uniformity, ops);
    Legalizer legalizer(&getContext());
    for (auto &[op, knowledge] : ops)
      legalizer.legalize(op, knowledge);
  }
};
} // namespace
