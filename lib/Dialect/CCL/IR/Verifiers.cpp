//===- Verifiers.cpp - The constraints of the ops -------------------------===//

#include "Collective.h"
#include "ccl/Dialect/CCL/IR/Program.h"
#include "ccl/Support/Constraints.h"
#include "ccl/Support/ElementType.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::ccl;

static LogicalResult verifyGroups(Operation *op, GroupsAttr groups) {
  std::optional<int64_t> worldSize = getWorldSize(op);
  if (groups && worldSize &&
      *worldSize != groups.getPartition().worldSize()) // C6
    return op->emitOpError()
           << "expected groups that list all " << *worldSize << " ranks, got "
           << groups.getPartition().worldSize();
  return success();
}

LogicalResult RankOp::verify() { return verifyGroups(*this, getGroupsAttr()); }
LogicalResult SizeOp::verify() { return verifyGroups(*this, getGroupsAttr()); }

/// Checks what the generic syntax could get wrong.
static LogicalResult verifyClauses(CollectiveOpInterface op,
                                   const CollectiveParams &params) {
  if (params.getInfo().namesMember() &&
      !params.staticRoot == !params.dynamicRoot)
    return op->emitOpError() << "expected either a constant or a value as the "
                             << params.getInfo().memberRole();
  if (params.kind == CCLRT_PERMUTE &&
      (!params.pairs == !params.shift ||
       (params.pairs && params.pairs.size() % 2)))
    return op->emitOpError("expected either whole pairs or a shift");
  return success();
}

static LogicalResult verifyToken(CollectiveOpInterface op, Value token) {
  auto isMemRef = [](Value value) { return isa<MemRefType>(value.getType()); };
  bool hasBuffers = !op.getDestinations().empty() || isa<SendOp, BarrierOp>(op);
  if (!hasBuffers || !llvm::all_of(op.getSources(), isMemRef) ||
      !llvm::all_of(op.getDestinations(), isMemRef)) // C9
    return op->emitOpError("expected memrefs for an op that only starts");
  Operation *user = token.hasOneUse() ? *token.getUsers().begin() : nullptr;
  if (!isa_and_present<WaitOp>(user) || user->getBlock() != op->getBlock())
    return op->emitOpError()
           << "expected one ccl.wait for its token in the same block, got "
           << token.getNumUses() << " uses"
           << (user ? " of another kind or elsewhere" : "");
  return success();
}

/// Checks which of sources, destinations and results the op has.
static LogicalResult verifyForm(CollectiveOpInterface op,
                                const CollectiveParams &params) {
  OperandRange sources = op.getSources(), destinations = op.getDestinations();
  bool receives = !isa<SendOp, BarrierOp>(op);
  size_t received = receives ? op.getReceivedTypes().size() : 0;
  if (params.kind != CCLRT_BARRIER && sources.empty() && received == 0) // C1
    return op->emitOpError("expected at least one operand, got none");
  if (receives && params.kind != CCLRT_RECV && received != sources.size())
    return op->emitOpError()
           << "expected " << sources.size()
           << (isa<DestinationStyleOpInterface>(*op) ? " destinations"
                                                     : " results")
           << ", one per operand, got " << received;
  if (Value token = op.getToken())
    return verifyToken(op, token);
  if (op.isValueForm() && receives && !isa<DestinationStyleOpInterface>(*op))
    return success();

  bool onTensors =
      !destinations.empty() && isa<TensorType>(destinations[0].getType());
  for (Value buffer : llvm::concat<Value>(sources, destinations))
    if (receives && isa<TensorType>(buffer.getType()) != onTensors) // C8
      return op->emitOpError()
             << "expected only " << (onTensors ? "tensors" : "memrefs")
             << ", got " << buffer.getType();
  TypeRange expected = onTensors ? TypeRange(destinations) : TypeRange();
  if (!llvm::equal(op->getResultTypes(), expected))
    return op->emitOpError() << "expected results of types (" << expected
                             << "), got (" << op->getResultTypes() << ")";
  return success();
}

static LogicalResult verifyLeaf(CollectiveOpInterface op,
                                const CollectiveParams &params, Type type) {
  const cclrt::KindInfo &info = params.getInfo();
  auto memref = dyn_cast<MemRefType>(type);
  bool isArray = isa<RankedTensorType>(type) || (memref && !op.isValueForm());
  if (!isArray && (isa<ShapedType>(type) || info.splits || info.joins)) // C2
    return op->emitOpError()
           << "expected a ranked tensor"
           << (info.splits || info.joins ? " or a pytree of them"
                                         : ", a pytree or a scalar")
           << ", got " << type;
  if (memref && !memref.isStrided())
    return op->emitOpError() << "expected a strided layout, got " << type;
  std::optional<cclrt_type> element = getRuntimeType(type);
  if (!element)
    return op->emitOpError()
           << "expected elements of i1, i8 to i64, ui8 to ui64, index, "
              "f8E4M3FN, f8E5M2, f16, bf16, f32, f64 or complex, got "
           << getElementTypeOrSelf(type);
  auto reduction = static_cast<cclrt_reduction>(params.reduction);
  if (info.reduces && !cclrt::isDefinedOn(reduction, *element)) // C3
    return op->emitOpError() << "expected a reduction that is defined on "
                             << getElementTypeOrSelf(type) << ", got "
                             << stringifyReduction(params.reduction);
  cclrt::Problem problem =
      cclrt::checkShapeLimits(getShape(type), cclrt::bytesOf(*element));
  if (!problem)
    problem = params.getShapeRule().checkAxes(getShape(type).size()); // C4
  return problem ? op->emitOpError(*problem) : success();
}

static LogicalResult verifyTypes(CollectiveOpInterface op,
                                 const CollectiveParams &params) {
  TypeRange sources(op.getSources()), received = op.getReceivedTypes();
  SmallVector<Type> sourceLeaves = pytree::getLeafTypes(sources);
  SmallVector<Type> receivedLeaves = pytree::getLeafTypes(received);
  for (Type leaf : llvm::concat<Type>(sourceLeaves, receivedLeaves))
    if (failed(verifyLeaf(op, params, leaf)))
      return failure();
  if (sources.empty() || received.empty())
    return success();

  const cclrt::KindInfo &info = params.getInfo();
  for (auto [source, result] : llvm::zip_equal(sources, received)) { // C5
    if (op.isValueForm() && !info.splits && !info.joins && source != result)
      return op->emitOpError()
             << "expected a result of type " << source << ", got " << result;
    if (source != result &&
        (isa<pytree::TreeType>(source) || isa<pytree::TreeType>(result)) &&
        pytree::describeStructures(source) !=
            pytree::describeStructures(result))
      return op->emitOpError() << "expected a result with the structure of "
                               << source << ", got " << result;
  }
  for (auto [source, result] : llvm::zip_equal(sourceLeaves, receivedLeaves))
    if (getElementTypeOrSelf(source) != getElementTypeOrSelf(result))
      return op->emitOpError()
             << "expected a result with elements of "
             << getElementTypeOrSelf(source) << ", got " << result;
  return success();
}

cclrt::Problem ccl::checkForGroupSize(CollectiveOpInterface op,
                                      int64_t members) {
  CollectiveParams params = op.getParams();
  cclrt::Constraints constraints = {params.getShapeRule()};
  if (params.staticRoot)
    constraints.root = params.staticRoot.getInt();
  if (params.kind == CCLRT_PERMUTE)
    constraints.permutation = params.getPermutation();
  if (params.sizes)
    constraints.sizeCount = getShape(params.sizes.getType()).front();
  if (cclrt::Problem problem = constraints.check(members)) // C7
    return problem;

  auto check = op.isValueForm() ? &cclrt::ShapeRule::checkResult
                                : &cclrt::ShapeRule::checkDestination;
  for (auto [source, result] :
       llvm::zip(pytree::getLeafTypes(op.getSources().getTypes()),
                 pytree::getLeafTypes(op.getReceivedTypes())))
    if (auto problem = (constraints.rule.*check)(
            getShape(source), getShape(result), members)) // C5
      return problem;
  return std::nullopt;
}

LogicalResult ccl::verifyCollective(CollectiveOpInterface op) {
  CollectiveParams params = op.getParams();
  if (failed(verifyClauses(op, params)) || failed(verifyForm(op, params)) ||
      failed(verifyTypes(op, params)) ||
      failed(verifyGroups(op, params.groups)))
    return failure();
  for (int64_t members : getGroupSizes(op, params.groups))
    if (cclrt::Problem problem = checkForGroupSize(op, members))
      return op->emitOpError(*problem);
  return success();
}

LogicalResult WaitOp::verify() {
  CollectiveOpInterface start = getStart();
  if (!start)
    return emitOpError(
        "expected the token of an op in the same block, got another");
  if (!llvm::equal(getBuffers(),
                   llvm::concat<Value>(start.getSources(),
                                       start.getDestinations()))) // wait_c1
    return emitOpError()
           << "expected the " << start.getSources().size() << " sources and "
           << start.getDestinations().size()
           << " destinations of the started op, got other buffers";
  return success();
}
