//===- ResultSizes.cpp - Sizes of what is received ------------------------===//

#include "ResultSizes.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::ccl;

static ResultSizes::Shape getSizes(ImplicitLocOpBuilder &builder, Value value) {
  if (isa<TensorType>(value.getType()))
    return tensor::getMixedSizes(builder, builder.getLoc(), value);
  if (isa<MemRefType>(value.getType()))
    return memref::getMixedSizes(builder, builder.getLoc(), value);
  return {};
}

Value ResultSizes::index(int64_t number) {
  return arith::ConstantIndexOp::create(builder, number);
}

Value ResultSizes::asValue(OpFoldResult size) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), size);
}

Value ResultSizes::getPosition() {
  return RankOp::create(builder, params.groups);
}

Value ResultSizes::getMembers() {
  if (std::optional<int64_t> members = getCommonGroupSize(op, params.groups))
    return index(*members);
  return SizeOp::create(builder, params.groups);
}

std::pair<Value, Value> ResultSizes::getPiece(Value length, Value position) {
  Value full = builder.createOrFold<arith::CeilDivUIOp>(length, getMembers());
  Value offset = builder.createOrFold<arith::MinUIOp>(
      builder.createOrFold<arith::MulIOp>(position, full), length);
  // Even pieces get a constant length, and so a place in the arena.
  std::optional<int64_t> known = getConstantIntValue(length);
  if (auto members = getCommonGroupSize(op, params.groups);
      known && members && *known % *members == 0)
    return {offset, full};
  Value rest = builder.createOrFold<arith::SubIOp>(length, offset);
  return {offset, builder.createOrFold<arith::MinUIOp>(full, rest)};
}

Value ResultSizes::getGivenSize(Value position) {
  Value size =
      isa<TensorType>(params.sizes.getType())
          ? Value(tensor::ExtractOp::create(builder, params.sizes, position))
          : memref::LoadOp::create(builder, params.sizes, position);
  // The op itself reports a negative size, better than an allocation could.
  return arith::MaxSIOp::create(builder, size, index(0));
}

/// Lists of sizes are host memrefs, which bufferization need not analyse.
Value ResultSizes::allocate(Value length) {
  std::optional<int64_t> known = getConstantIntValue(length);
  auto type = MemRefType::get(known.value_or(ShapedType::kDynamic),
                              builder.getIndexType(),
                              MemRefLayoutAttrInterface(), getHostSpace(op));
  return memref::AllocOp::create(builder, type,
                                 known ? ValueRange() : ValueRange(length));
}

Value ResultSizes::pack(ValueRange numbers) {
  Value list = allocate(index(std::ssize(numbers)));
  for (auto [position, number] : llvm::enumerate(numbers))
    memref::StoreOp::create(builder, number, list,
                            index(static_cast<int64_t>(position)));
  return list;
}

SmallVector<Value> ResultSizes::unpack(Value list, size_t count) {
  return llvm::map_to_vector(
      llvm::seq<int64_t>(count), [&](int64_t position) -> Value {
        return memref::LoadOp::create(builder, list, index(position));
      });
}

Operation *ResultSizes::exchange(cclrt_kind kind, Value source,
                                 Value destination, TypeRange results) {
  CollectiveParams step = {
      .kind = kind,
      .staticRoot = params.staticRoot,
      .dynamicRoot = params.dynamicRoot,
      .groups = params.groups,
      .pinned = params.pinned,
      .structure = builder.getStringAttr("the dynamic sizes of its operands")};
  return createCollective(builder, builder.getLoc(), step, results,
                          source ? ValueRange(source) : ValueRange(),
                          destination ? ValueRange(destination) : ValueRange());
}

SmallVector<Value> ResultSizes::exchangeWithPeer() {
  bool sends = params.kind == CCLRT_SEND;
  SmallVector<Value> sizes;
  size_t count = 0;
  for (Type type : sends ? TypeRange(op.getSources()) : op.getReceivedTypes())
    count += llvm::count_if(getShape(type), ShapedType::isDynamic);
  if (count == 0)
    return {};
  for (Value source : op.getSources())
    for (auto [size, extent] :
         llvm::zip_equal(getSizes(builder, source), getShape(source.getType())))
      if (ShapedType::isDynamic(extent))
        sizes.push_back(asValue(size));

  Value list =
      sends ? pack(sizes) : allocate(index(static_cast<int64_t>(count)));
  Value token = op.getToken();
  Operation *message =
      exchange(params.kind, sends ? list : Value(), sends ? Value() : list,
               token ? TypeRange(token.getType()) : TypeRange());
  if (token) {
    OpBuilder atWait(*token.getUsers().begin());
    WaitOp::create(atWait, builder.getLoc(), message->getResult(0), list);
  }
  return op.isValueForm() ? unpack(list, count) : SmallVector<Value>();
}

/// Replaces the sizes that the results need by those of the root's sources.
void ResultSizes::learnFromRoot(MutableArrayRef<Shape> sources,
                                bool learnsAll) {
  SmallVector<OpFoldResult *> unknown;
  SmallVector<Value> own;
  for (auto [operand, sizes, source] :
       llvm::enumerate(sources, op.getSources())) {
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      bool isGiven = params.sizes && axis == static_cast<size_t>(params.axis);
      if (!learnsAll &&
          (isGiven || ShapedType::isStatic(getShape(source.getType())[axis]) ||
           ShapedType::isStatic(
               getShape(op->getResult(operand).getType())[axis])))
        continue;
      unknown.push_back(&size);
      own.push_back(asValue(size));
    }
  }
  if (unknown.empty())
    return;
  Value list = pack(own);
  exchange(CCLRT_BROADCAST, list, list);
  for (auto [size, learnt] :
       llvm::zip_equal(unknown, unpack(list, unknown.size())))
    *size = learnt;
}

/// Fills in `extents`, by member and then by operand, and returns their totals.
SmallVector<Value>
ResultSizes::learnJoinedLengths(ArrayRef<Shape> sources,
                                ArrayRef<int64_t> wholeLengths) {
  cclrt::ShapeRule rule = params.getShapeRule();
  Value members = getMembers(), count = index(std::ssize(sources));
  auto makeTable = [&] {
    return allocate(builder.createOrFold<arith::MulIOp>(members, count));
  };
  // Emits a loop over the members, whose body visits each operand's slot.
  auto forEachSlot =
      [&](ValueRange initial,
          function_ref<Value(Value, size_t, Value, Value)> visit) {
        auto loop =
            scf::ForOp::create(builder, index(0), members, index(1), initial);
        OpBuilder::InsertionGuard guard(builder);
        builder.setInsertionPointToStart(loop.getBody());
        Value row =
            arith::MulIOp::create(builder, loop.getInductionVar(), count);
        SmallVector<Value> next;
        for (size_t operand = 0; operand < sources.size(); ++operand)
          next.push_back(visit(
              loop.getInductionVar(), operand,
              arith::AddIOp::create(builder, row,
                                    index(static_cast<int64_t>(operand))),
              initial.empty() ? Value() : loop.getRegionIterArg(operand)));
        if (!initial.empty())
          scf::YieldOp::create(builder, next);
        return loop.getResults();
      };
  auto fillTable = [&](function_ref<Value(Value, size_t)> lengthOf) {
    Value table = makeTable();
    forEachSlot({}, [&](Value member, size_t operand, Value slot, Value) {
      memref::StoreOp::create(builder, lengthOf(member, operand), table, slot);
      return Value();
    });
    return table;
  };

  if (!wholeLengths.empty()) {
    extents = fillTable([&](Value member, size_t operand) {
      return getPiece(index(wholeLengths[operand]), member).second;
    });
  } else if (rule.split == rule.concat) {
    Value own = fillTable([&](Value member, size_t operand) {
      return rule.hasSizes
                 ? getGivenSize(member)
                 : getPiece(asValue(sources[operand][rule.split]), member)
                       .second;
    });
    exchange(CCLRT_ALLTOALL, own, extents = makeTable());
  } else {
    Value own = pack(llvm::map_to_vector(sources, [&](const Shape &sizes) {
      return asValue(sizes[rule.concat]);
    }));
    exchange(CCLRT_ALLGATHER, own, extents = makeTable());
  }
  return forEachSlot(SmallVector<Value>(sources.size(), index(0)),
                     [&](Value, size_t, Value slot, Value total) -> Value {
                       return arith::AddIOp::create(
                           builder, total,
                           memref::LoadOp::create(builder, extents, slot));
                     });
}

SmallVector<ResultSizes::Shape>
ResultSizes::compute(const SizeKnowledge &knowledge) {
  TypeRange types =
      op.isValueForm() ? TypeRange(op->getResultTypes()) : TypeRange();
  SmallVector<Shape> results = llvm::map_to_vector(types, [&](Type type) {
    return getAsIndexOpFoldResult(builder.getContext(), getShape(type));
  });
  auto needsSizeAt = [&](int64_t axis) {
    return knowledge.exchangesAll || llvm::any_of(types, [&](Type type) {
             return ShapedType::isDynamic(getShape(type)[axis]);
           });
  };
  if (!knowledge.exchangesAll && llvm::all_of(types, [](Type type) {
        return ShapedType::isStaticShape(getShape(type));
      }))
    return results;
  if (params.kind == CCLRT_RECV) {
    SmallVector<Value> received = exchangeWithPeer();
    ArrayRef<Value> rest = received;
    for (auto [sizes, type] : llvm::zip_equal(results, types))
      for (auto [size, extent] : llvm::zip_equal(sizes, getShape(type)))
        if (ShapedType::isDynamic(extent))
          size = rest.consume_front();
    return results;
  }

  if (params.sizes) {
    Value fits = builder.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::eq,
        asValue(getSizes(builder, params.sizes).front()), getMembers());
    cf::AssertOp::create(builder, fits,
                         "expected one size per member of the group");
  }
  cclrt::ShapeRule rule = params.getShapeRule();
  SmallVector<Shape> sources = llvm::map_to_vector(
      op.getSources(), [&](Value source) { return getSizes(builder, source); });
  if (params.getInfo().flow == cclrt::Flow::RootToAll &&
      !knowledge.sourcesAgree)
    learnFromRoot(sources, knowledge.exchangesAll);
  SmallVector<Value> joined;
  if (rule.joinsUnevenly() && needsSizeAt(rule.concat))
    joined = learnJoinedLengths(sources, knowledge.wholeLengths);

  if (params.kind == CCLRT_SCATTER && !params.sizes &&
      needsSizeAt(rule.split)) {
    SmallVector<Value> rootLengths;
    for (auto [operand, source] : llvm::enumerate(sources))
      rootLengths.push_back(
          knowledge.exchangesAll ||
                  ShapedType::isDynamic(getShape(types[operand])[rule.split])
              ? asValue(source[rule.split])
              : builder.createOrFold<arith::MulIOp>(
                    asValue(results[operand][rule.split]), getMembers()));
    extents = pack(rootLengths);
  }
  if (!op.isValueForm())
    return {};

  for (auto [operand, sizes, source, type] :
       llvm::enumerate(results, sources, types)) {
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (ShapedType::isStatic(getShape(type)[axis]))
        continue;
      if (axis == rule.concat && !joined.empty()) {
        sizes[axis] = joined[operand];
        continue;
      }
      Value size = asValue(source[axis]);
      if (axis == rule.split)
        size = rule.hasSizes ? getGivenSize(getPosition())
                             : getOwnPiece(size).second;
      if (axis == rule.concat)
        size = builder.createOrFold<arith::MulIOp>(size, getMembers());
      sizes[axis] = size;
    }
  }
  return results;
}
