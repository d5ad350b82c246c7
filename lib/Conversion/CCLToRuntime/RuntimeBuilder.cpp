//===- RuntimeBuilder.cpp - Code for the runtime --------------------------===//

#include "RuntimeBuilder.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::ccl;

Type RuntimeBuilder::getPointerType() {
  return getType<LLVM::LLVMPointerType>();
}

Value RuntimeBuilder::constant(int64_t number, unsigned width) {
  return arith::ConstantIntOp::create(*this, number, width);
}

Value RuntimeBuilder::toWord(Value index) {
  return createOrFold<arith::IndexCastOp>(getI64Type(), index);
}

Value RuntimeBuilder::toIndex(Value word) {
  return createOrFold<arith::IndexCastOp>(getIndexType(), word);
}

Value RuntimeBuilder::call(StringRef name, TypeRange result,
                           ValueRange operands) {
  SmallVector<Value> all = {function.getArgument(0)};
  llvm::append_range(all, operands);
  if (!state.symbols.lookup(name)) {
    auto declaration = func::FuncOp::create(
        getUnknownLoc(), name,
        getFunctionType(ValueRange(all).getTypes(), result));
    declaration.setPrivate();
    state.symbols.insert(declaration);
  }
  auto call = func::CallOp::create(*this, name, result, all);
  return result.empty() ? Value() : call.getResult(0);
}

static constexpr StringLiteral kFailure = "the ccl runtime reported an error";

void RuntimeBuilder::check(Value status) {
  cf::AssertOp::create(*this,
                       arith::CmpIOp::create(*this, arith::CmpIPredicate::eq,
                                             status, constant(0, 32)),
                       kFailure);
}

/// The bytes from one element to the next, as LLVM lays them out.
static Value getElementBytes(RuntimeBuilder &builder, MemRefType type) {
  if (std::optional<int64_t> bytes = getStaticBytes(type.getElementType()))
    return builder.constant(*bytes);
  Type pointer = builder.getPointerType();
  Value second = LLVM::GEPOp::create(
      builder, pointer,
      builder.state.typeConverter.convertType(type.getElementType()),
      LLVM::ZeroOp::create(builder, pointer), ArrayRef<LLVM::GEPArg>{1});
  return LLVM::PtrToIntOp::create(builder, builder.getI64Type(), second);
}

Value RuntimeBuilder::allocate(StringRef name, MemRefType type,
                               ValueRange dynamicSizes) {
  // A size that overflows must fail, not wrap round to one that succeeds.
  Value bytes = getElementBytes(*this, type), overflow = constant(0);
  for (ValueRange rest = dynamicSizes; int64_t extent : type.getShape()) {
    Value size =
        ShapedType::isStatic(extent) ? constant(extent) : toWord(rest.front());
    rest = rest.drop_front(ShapedType::isDynamic(extent));
    auto product = arith::MulUIExtendedOp::create(*this, bytes, size);
    bytes = product.getLow();
    overflow = arith::OrIOp::create(*this, overflow, product.getHigh());
  }
  bytes = arith::SelectOp::create(
      *this,
      arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, overflow,
                            constant(0)),
      bytes, constant(-1));

  Value pointer = call(name, getPointerType(),
                       {constant(getDevice(function, type), 32), bytes});
  Value null = LLVM::ZeroOp::create(*this, getPointerType());
  cf::AssertOp::create(
      *this,
      LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::ne, pointer, null),
      kFailure);
  return viewAs(type, pointer, dynamicSizes);
}

static Value findWord(RuntimeBuilder &builder, Value words, int64_t index) {
  return LLVM::GEPOp::create(
      builder, builder.getPointerType(), builder.getI64Type(), words,
      ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(index)});
}

Value RuntimeBuilder::loadWord(Value words, int64_t index, Type type) {
  return LLVM::LoadOp::create(*this, type, findWord(*this, words, index));
}

void RuntimeBuilder::storeWord(Value words, int64_t index, Value word) {
  LLVM::StoreOp::create(*this, word, findWord(*this, words, index));
}

Value RuntimeBuilder::addressOf(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  Value address =
      toWord(memref::ExtractAlignedPointerAsIndexOp::create(*this, buffer));
  if (type.getStridesAndOffset().second == 0)
    return address;
  Value offset = toWord(
      memref::ExtractStridedMetadataOp::create(*this, buffer).getOffset());
  return arith::AddIOp::create(
      *this, address,
      arith::MulIOp::create(*this, offset, getElementBytes(*this, type)));
}

Value RuntimeBuilder::viewAs(MemRefType type, Value pointer,
                             ValueRange dynamicSizes) {
  auto plain = MemRefType::get(type.getShape(), type.getElementType());
  auto descriptor = MemRefDescriptor::poison(
      *this, getLoc(), state.typeConverter.convertType(plain));
  descriptor.setAllocatedPtr(*this, getLoc(), pointer);
  descriptor.setAlignedPtr(*this, getLoc(), pointer);
  descriptor.setConstantOffset(*this, getLoc(), 0);
  Value stride = constant(1);
  for (int64_t axis = type.getRank() - 1; axis >= 0; --axis) {
    Value size = type.isDynamicDim(axis)
                     ? toWord(dynamicSizes[type.getDynamicDimIndex(axis)])
                     : constant(type.getDimSize(axis));
    descriptor.setSize(*this, getLoc(), axis, size);
    descriptor.setStride(*this, getLoc(), axis, stride);
    if (axis > 0)
      stride = createOrFold<arith::MulIOp>(stride, size);
  }
  return UnrealizedConversionCastOp::create(*this, type, Value(descriptor))
      .getResult(0);
}
