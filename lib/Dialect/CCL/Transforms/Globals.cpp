//===- Globals.cpp - Globals of each rank ---------------------------------===//

#include "Globals.h"

#include "ccl/Dialect/CCL/IR/Program.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::ccl;

FailureOr<int64_t> ccl::moveGlobalsToArena(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  Attribute hostSpace = getHostSpace(module);
  auto globals = llvm::filter_to_vector(
      module.getOps<memref::GlobalOp>(), [&](memref::GlobalOp global) {
        return !global.isExternal() && !global.getType().getMemorySpace() &&
               (!global.getConstant() || hostSpace);
      });
  if (globals.empty())
    return 0;

  DenseMap<StringAttr, int64_t> offsets;
  int64_t end = 0;
  for (memref::GlobalOp global : globals) {
    std::optional<int64_t> bytes = getStaticBytes(global.getType());
    if (!bytes || !global.getType().getLayout().isIdentity())
      return global.emitOpError()
             << "expected a dense global with an element type of the "
                "language, got "
             << global.getType();
    offsets[global.getSymNameAttr()] = end;
    end += static_cast<int64_t>(llvm::alignTo(*bytes, kArenaAlignment));
  }
  module.walk([&](memref::GetGlobalOp use) {
    auto offset = offsets.find(use.getNameAttr().getAttr());
    rewriter.setInsertionPoint(use);
    if (offset != offsets.end())
      rewriter.replaceOpWithNewOp<ArenaOp>(use, use.getType(), offset->second);
  });

  Location loc = module.getLoc();
  auto initializer = func::FuncOp::create(loc, "ccl_initialize",
                                          rewriter.getFunctionType({}, {}));
  initializer->setAttr(kInitializerAttr, rewriter.getUnitAttr());
  SymbolTable(module).insert(initializer);
  rewriter.setInsertionPointToEnd(initializer.addEntryBlock());
  for (memref::GlobalOp global : globals) {
    MemRefType type = global.getType();
    Value own = ArenaOp::create(rewriter, loc, type,
                                offsets.at(global.getSymNameAttr()));
    if (global.isUninitialized()) {
      global.erase();
      continue;
    }
    // What is left of the global is its initial value, on the host.
    MemRefType onHost = MemRefType::Builder(type).setMemorySpace(hostSpace);
    global.setType(onHost);
    global.setConstant(true);
    memref::CopyOp::create(
        rewriter, global.getLoc(),
        memref::GetGlobalOp::create(rewriter, loc, onHost, global.getSymName()),
        own);
  }
  func::ReturnOp::create(rewriter, loc);
  return end;
}
