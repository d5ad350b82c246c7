//===- RuntimeBuilder.h - Code for the runtime ----------------------------===//

#ifndef CCL_LIB_CONVERSION_CCLTORUNTIME_RUNTIMEBUILDER_H
#define CCL_LIB_CONVERSION_CCLTORUNTIME_RUNTIMEBUILDER_H

#include "Manifest.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::ccl {

/// What the conversions of a module's functions share.
struct ModuleState {
  explicit ModuleState(ModuleOp module)
      : symbols(module), manifest(module), typeConverter(module.getContext()) {}

  SymbolTable symbols;
  Manifest manifest;
  LLVMTypeConverter typeConverter;
};

/// Emits calls of the runtime, and the words and pointers that cross to it, in
/// a function whose first argument is the instance.
class RuntimeBuilder : public ImplicitLocOpBuilder {
public:
  RuntimeBuilder(func::FuncOp function, ModuleState &state)
      : ImplicitLocOpBuilder(function.getLoc(), function.getContext()),
        function(function), state(state) {}

  Type getPointerType();
  Value constant(int64_t number, unsigned width = 64);
  Value toWord(Value index);
  Value toIndex(Value word);

  /// Calls a function of ccl-c/Compiled.h, with the instance ahead of
  /// `operands`.
  Value call(StringRef name, TypeRange result, ValueRange operands);
  /// Leaves the function unless `status` is zero.
  void check(Value status);
  /// Calls one of the allocating functions for a buffer of `type`.
  Value allocate(StringRef name, MemRefType type, ValueRange dynamicSizes);

  Value loadWord(Value words, int64_t index, Type type);
  void storeWord(Value words, int64_t index, Value word);

  /// The address of the first element of `buffer`, as a word.
  Value addressOf(Value buffer);
  /// The dense memref of `type` at `pointer`.
  Value viewAs(MemRefType type, Value pointer, ValueRange dynamicSizes);

  func::FuncOp function;
  ModuleState &state;
};

/// Gives `entry` the signature of a cclrt_entry_function and records it. Its
/// old arguments stay until `finish`, so that sites can name them by their
/// words.
class EntryLowering {
public:
  explicit EntryLowering(RuntimeBuilder &builder) : builder(builder) {}

  LogicalResult begin(bool communicates);
  /// The word with the address of `buffer`, if it is an argument.
  std::optional<int64_t> findWord(Value buffer) const;
  void storeResults(func::ReturnOp exit);
  void finish();

private:
  RuntimeBuilder &builder;
  Value words;
  DenseMap<Value, int64_t> argumentWords;
  SmallVector<int64_t> returnedWords;
};

} // namespace mlir::ccl

#endif // CCL_LIB_CONVERSION_CCLTORUNTIME_RUNTIMEBUILDER_H
