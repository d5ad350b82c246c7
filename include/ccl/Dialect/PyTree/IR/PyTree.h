//===- PyTree.h - The pytree dialect --------------------------------------===//

#ifndef CCL_DIALECT_PYTREE_IR_PYTREE_H
#define CCL_DIALECT_PYTREE_IR_PYTREE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "ccl/Dialect/PyTree/IR/PyTreeDialect.h.inc"

namespace mlir::pytree {
namespace detail {
struct TreeTypeStorage;
} // namespace detail

enum class NodeKind : uint8_t { None, Dict, List, Tuple };

/// A node of any kind. The storage keeps running leaf counts, so that finding a
/// leaf costs its depth rather than the size of the tree.
class TreeType
    : public Type::TypeBase<TreeType, Type, detail::TreeTypeStorage> {
public:
  using Base::Base;
  using Base::getChecked;
  static constexpr StringLiteral name = "pytree.tree";

  /// Only a dict has keys.
  static TreeType get(MLIRContext *context, NodeKind kind,
                      ArrayRef<Type> children = {},
                      ArrayRef<StringAttr> keys = {});
  static LogicalResult
  verifyInvariants(function_ref<InFlightDiagnostic()> emitError, NodeKind kind,
                   ArrayRef<Type> children, ArrayRef<StringAttr> keys);

  NodeKind getKind() const;
  ArrayRef<Type> getChildren() const;
  ArrayRef<StringAttr> getKeys() const;
  /// The number of leaves in the children before `child`.
  int64_t countLeavesBefore(size_t child) const;
};

StringRef stringifyNodeKind(NodeKind kind);

// These treat any other type as a tree that is a single leaf.

int64_t countLeaves(Type type);
void appendLeafTypes(Type type, SmallVectorImpl<Type> &leaves);
SmallVector<Type> getLeafTypes(TypeRange types);

/// The structures without their leaves' types, as a JSON array. A leaf is "*",
/// none is null, a dict is {"dict": {...}}, and likewise "list" and "tuple".
std::string describeStructures(TypeRange types);

} // namespace mlir::pytree

MLIR_DECLARE_EXPLICIT_TYPE_ID(mlir::pytree::TreeType)

#define GET_OP_CLASSES
#include "ccl/Dialect/PyTree/IR/PyTree.h.inc"

#endif // CCL_DIALECT_PYTREE_IR_PYTREE_H
