//===- CCLOps.cpp - The generated ops -------------------------------------===//

#include "Collective.h"
#include "Syntax.h"

using namespace mlir;
using namespace mlir::ccl;

#define GET_OP_CLASSES
#include "ccl/Dialect/CCL/IR/CCLOps.cpp.inc"

void CCLDialect::initialize() {
  registerAttributesAndTypes();
  addOperations<
#define GET_OP_LIST
#include "ccl/Dialect/CCL/IR/CCLOps.cpp.inc"
      >();
}

template <typename... Ops, typename... Args>
static Operation *createOneOf(cclrt_kind kind, bool hasDestinations,
                              Args &...args) {
  Operation *created = nullptr;
  auto createIfItMatches = [&]<typename Op>() {
    if constexpr (requires { Op::kKind; })
      if (Op::kKind == kind && Op::kHasDestinations == hasDestinations)
        created = Op::create(args...);
  };
  (createIfItMatches.template operator()<Ops>(), ...);
  return created;
}

CollectiveOpInterface ccl::createCollective(OpBuilder &builder, Location loc,
                                            const CollectiveParams &params,
                                            TypeRange resultTypes,
                                            ValueRange sources,
                                            ValueRange destinations) {
  return cast<CollectiveOpInterface>(createOneOf<
#define GET_OP_LIST
#include "ccl/Dialect/CCL/IR/CCLOps.cpp.inc"
                                     >(params.kind, !destinations.empty(),
                                       builder, loc, resultTypes, sources,
                                       destinations, params));
}
