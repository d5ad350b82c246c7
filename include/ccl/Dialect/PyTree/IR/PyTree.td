//===- PyTree.td - The pytree dialect -------------------------------------===//

#ifndef CCL_DIALECT_PYTREE_IR_PYTREE_TD
#define CCL_DIALECT_PYTREE_IR_PYTREE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def PyTree_Dialect : Dialect {
  let name = "pytree";
  let cppNamespace = "::mlir::pytree";
  let summary = "Nested dicts, lists and tuples of tensors and scalars";
  let description = [{
    Frontends pass parameters and gradients around as trees. This dialect lets
    them keep doing so in IR. A tree's structure is part of its type, so
    `--ccl-flatten-pytrees` can replace every tree by its leaves.
  }];
  let useDefaultTypePrinterParser = 0;
  let extraClassDeclaration = [{
    Type parseType(DialectAsmParser &parser) const override;
    void printType(Type type, DialectAsmPrinter &printer) const override;
  }];
}

def PyTree_TreeType : DialectType<PyTree_Dialect,
    CPred<"::llvm::isa<::mlir::pytree::TreeType>($_self)">, "pytree",
    "::mlir::pytree::TreeType"> {
  let description = [{
    ```mlir
    !pytree.dict<"bias": !pytree.none, "w": !pytree.list<tensor<4xf32>, i64>>
    !pytree.tuple<f32, f32>
    ```

    Children are trees, ranked tensors or scalars. A dict lists its keys sorted
    by their UTF-8 bytes. `!pytree.none` is a node without leaves.
  }];
}

def PyTree_MakeOp : Op<PyTree_Dialect, "make", [Pure]> {
  let summary = "Builds a tree from its children";
  let description = [{
    ```mlir
    %tree = pytree.make %bias, %w : !pytree.dict<"bias": f32, "w": tensor<4xf32>>
    ```

    (C1) The operands are the children of the type, in its order.
  }];
  let arguments = (ins Variadic<AnyType>:$children);
  let results = (outs PyTree_TreeType:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def PyTree_GetOp : Op<PyTree_Dialect, "get", [Pure]> {
  let summary = "Takes a leaf or a subtree out of a tree";
  let description = [{
    ```mlir
    %w0 = pytree.get %tree["w", 0] : !layer
    ```

    (C1) The path has a key for each dict on the way, and an index for each list
    or tuple. (C2) The result has the type found there.
  }];
  let arguments = (ins PyTree_TreeType:$tree, ArrayAttr:$path);
  let results = (outs AnyType:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The index among the tree's leaves of the result's first leaf.
    int64_t getFirstLeaf();
  }];
}

#endif // CCL_DIALECT_PYTREE_IR_PYTREE_TD
