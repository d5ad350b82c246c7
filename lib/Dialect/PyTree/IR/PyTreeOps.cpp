//===- PyTreeOps.cpp - Making and reading trees ---------------------------===//

#include "ccl/Dialect/PyTree/IR/PyTree.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::pytree;

#define GET_OP_CLASSES
#include "ccl/Dialect/PyTree/IR/PyTree.cpp.inc"

//===----------------------------------------------------------------------===//
// MakeOp
//===----------------------------------------------------------------------===//

ParseResult MakeOp::parse(OpAsmParser &parser, OperationState &result) {
  SMLoc location = parser.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> children;
  TreeType tree;
  if (parser.parseOperandList(children) ||
      parser.parseOptionalAttrDict(result.attributes) ||
      parser.parseColonType(tree))
    return failure();
  if (children.size() != tree.getChildren().size())
    return parser.emitError(location)
           << "expected " << tree.getChildren().size() << " children, got "
           << children.size();
  result.addTypes(tree);
  return parser.resolveOperands(children, tree.getChildren(), location,
                                result.operands);
}

void MakeOp::print(OpAsmPrinter &printer) {
  if (!getChildren().empty())
    printer << ' ' << getChildren();
  printer.printOptionalAttrDict((*this)->getAttrs());
  printer << " : " << getType();
}

LogicalResult MakeOp::verify() {
  if (!llvm::equal(getChildren().getTypes(),
                   getType().getChildren())) // make_c1
    return emitOpError() << "expected children of types ("
                         << getType().getChildren() << "), got ("
                         << getChildren().getTypes() << ")";
  return success();
}

//===----------------------------------------------------------------------===//
// GetOp
//===----------------------------------------------------------------------===//

namespace {
struct Subtree {
  Type type;
  int64_t firstLeaf = 0;
};
} // namespace

static std::optional<size_t> findChild(TreeType tree, Attribute step) {
  if (auto key = dyn_cast<StringAttr>(step)) {
    ArrayRef<StringAttr> keys = tree.getKeys();
    const auto *found = llvm::partition_point(keys, [&](StringAttr other) {
      return other.getValue() < key.getValue();
    });
    if (found != keys.end() && *found == key)
      return found - keys.begin();
  }
  auto index = dyn_cast<IntegerAttr>(step);
  if (index && tree.getKind() != NodeKind::Dict &&
      index.getValue().ult(tree.getChildren().size()))
    return index.getValue().getZExtValue();
  return std::nullopt;
}

static FailureOr<Subtree> follow(TreeType root, ArrayAttr path,
                                 function_ref<InFlightDiagnostic()> emitError) {
  Subtree current = {root};
  for (Attribute step : path) {
    auto tree = dyn_cast<TreeType>(current.type);
    if (!tree) // get_c1
      return emitError() << "expected the path to end at the leaf "
                         << current.type << ", got a further step " << step;
    std::optional<size_t> child = findChild(tree, step);
    if (!child && tree.getKind() == NodeKind::Dict)
      return emitError() << "expected one of the keys ("
                         << tree.getKeys().take_front(16)
                         << (tree.getKeys().size() > 16 ? ", ..." : "")
                         << "), got " << step;
    if (!child)
      return emitError() << "expected an index in [0, "
                         << tree.getChildren().size() << "), got " << step;
    current = {tree.getChildren()[*child],
               current.firstLeaf + tree.countLeavesBefore(*child)};
  }
  return current;
}

ParseResult GetOp::parse(OpAsmParser &parser, OperationState &result) {
  OpAsmParser::UnresolvedOperand operand;
  ArrayAttr &path = result.getOrAddProperties<Properties>().path;
  TreeType tree;
  if (parser.parseOperand(operand) || parser.parseAttribute(path) ||
      parser.parseOptionalAttrDict(result.attributes) ||
      parser.parseColonType(tree) ||
      parser.resolveOperand(operand, tree, result.operands))
    return failure();
  FailureOr<Subtree> found =
      follow(tree, path, [&] { return parser.emitError(parser.getNameLoc()); });
  if (succeeded(found))
    result.addTypes(found->type);
  return failure(failed(found));
}

void GetOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getTree() << getPath();
  printer.printOptionalAttrDict((*this)->getAttrs(), {getPathAttrName()});
  printer << " : " << getTree().getType();
}

LogicalResult GetOp::verify() {
  FailureOr<Subtree> found =
      follow(getTree().getType(), getPath(), [&] { return emitOpError(); });
  if (succeeded(found) && found->type != getType()) // get_c2
    return emitOpError() << "expected a result of type " << found->type
                         << ", got " << getType();
  return found;
}

int64_t GetOp::getFirstLeaf() {
  return follow(getTree().getType(), getPath(), [&] { return emitOpError(); })
      ->firstLeaf;
}
