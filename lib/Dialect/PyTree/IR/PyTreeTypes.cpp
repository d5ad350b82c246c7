//===- PyTreeTypes.cpp - The type of trees --------------------------------===//

#include "ccl/Dialect/PyTree/IR/PyTree.h"
#include "ccl/Support/Limits.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::pytree;

#include "ccl/Dialect/PyTree/IR/PyTreeDialect.cpp.inc"

MLIR_DEFINE_EXPLICIT_TYPE_ID(mlir::pytree::TreeType)

struct pytree::detail::TreeTypeStorage final : TypeStorage {
  using KeyTy = std::tuple<NodeKind, ArrayRef<Type>, ArrayRef<StringAttr>>;

  /// Aliases let a short text describe a huge tree, so sizes are kept, not
  /// found.
  struct Size {
    int64_t nodes = 1, depth = 1;
  };

  static Size measure(ArrayRef<Type> children) {
    Size total;
    for (Type child : children) {
      Size size = {1, 0};
      if (isa<TreeType>(child))
        size = static_cast<TreeTypeStorage *>(child.getImpl())->size;
      total = {total.nodes + size.nodes, std::max(total.depth, size.depth + 1)};
    }
    return total;
  }

  static TreeTypeStorage *construct(TypeStorageAllocator &allocator,
                                    const KeyTy &key) {
    auto [kind, children, keys] = key;
    SmallVector<int64_t> counts = {0};
    for (Type child : children)
      counts.push_back(counts.back() + countLeaves(child));
    auto *storage = new (allocator.allocate<TreeTypeStorage>()) TreeTypeStorage;
    storage->kind = kind;
    storage->children = allocator.copyInto(children);
    storage->keys = allocator.copyInto(keys);
    storage->leavesBefore = allocator.copyInto(ArrayRef(counts));
    storage->size = measure(children);
    return storage;
  }

  bool operator==(const KeyTy &key) const {
    return key == KeyTy(kind, children, keys);
  }
  static llvm::hash_code hashKey(const KeyTy &key) {
    return llvm::hash_value(key);
  }

  NodeKind kind;
  ArrayRef<Type> children;
  ArrayRef<StringAttr> keys;
  ArrayRef<int64_t> leavesBefore;
  Size size;
};

void PyTreeDialect::initialize() {
  addTypes<TreeType>();
  addOperations<MakeOp, GetOp>();
}

TreeType TreeType::get(MLIRContext *context, NodeKind kind,
                       ArrayRef<Type> children, ArrayRef<StringAttr> keys) {
  return Base::get(context, kind, children, keys);
}

LogicalResult
TreeType::verifyInvariants(function_ref<InFlightDiagnostic()> emitError,
                           NodeKind kind, ArrayRef<Type> children,
                           ArrayRef<StringAttr> keys) {
  size_t expectedKeys = kind == NodeKind::Dict ? children.size() : 0;
  if (keys.size() != expectedKeys)
    return emitError() << "expected " << expectedKeys << " keys, got "
                       << keys.size();
  for (auto [index, key] : llvm::enumerate(keys)) {
    if (!llvm::json::isUTF8(key))
      return emitError() << "expected keys in UTF-8, got " << key;
    if (index > 0 && keys[index - 1].getValue() >= key.getValue())
      return emitError() << "expected distinct keys sorted by their bytes, got "
                         << keys[index - 1] << " before " << key;
  }
  for (Type child : children)
    if (!isa<TreeType, RankedTensorType, ComplexType>(child) &&
        !child.isIntOrIndexOrFloat())
      return emitError()
             << "expected a pytree, a ranked tensor or a scalar, got " << child;

  auto size = detail::TreeTypeStorage::measure(children);
  if (size.depth > cclrt::kMaxNesting)
    return emitError() << "expected a tree at most " << cclrt::kMaxNesting
                       << " deep, got " << size.depth;
  if (size.nodes > cclrt::kMaxTreeNodes)
    return emitError() << "expected a tree of at most " << cclrt::kMaxTreeNodes
                       << " nodes and leaves, got " << size.nodes;
  return success();
}

NodeKind TreeType::getKind() const { return getImpl()->kind; }
ArrayRef<Type> TreeType::getChildren() const { return getImpl()->children; }
ArrayRef<StringAttr> TreeType::getKeys() const { return getImpl()->keys; }
int64_t TreeType::countLeavesBefore(size_t child) const {
  return getImpl()->leavesBefore[child];
}

static constexpr std::array<StringLiteral, 4> kKindNames = {"none", "dict",
                                                            "list", "tuple"};

StringRef pytree::stringifyNodeKind(NodeKind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

int64_t pytree::countLeaves(Type type) {
  auto tree = dyn_cast<TreeType>(type);
  return tree ? tree.countLeavesBefore(tree.getChildren().size()) : 1;
}

void pytree::appendLeafTypes(Type type, SmallVectorImpl<Type> &leaves) {
  auto tree = dyn_cast<TreeType>(type);
  if (!tree)
    return leaves.push_back(type);
  for (Type child : tree.getChildren())
    appendLeafTypes(child, leaves);
}

SmallVector<Type> pytree::getLeafTypes(TypeRange types) {
  SmallVector<Type> leaves;
  for (Type type : types)
    appendLeafTypes(type, leaves);
  return leaves;
}

static void writeStructure(llvm::json::OStream &json, Type type) {
  auto tree = dyn_cast<TreeType>(type);
  if (!tree)
    return json.value("*");
  if (tree.getKind() == NodeKind::None)
    return json.value(nullptr);
  json.object([&] {
    StringRef kind = stringifyNodeKind(tree.getKind());
    if (tree.getKind() != NodeKind::Dict)
      return json.attributeArray(kind, [&] {
        for (Type child : tree.getChildren())
          writeStructure(json, child);
      });
    json.attributeObject(kind, [&] {
      for (auto [key, child] :
           llvm::zip_equal(tree.getKeys(), tree.getChildren())) {
        json.attributeBegin(key);
        writeStructure(json, child);
        json.attributeEnd();
      }
    });
  });
}

std::string pytree::describeStructures(TypeRange types) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  json.array([&] {
    for (Type type : types)
      writeStructure(json, type);
  });
  return text;
}

Type PyTreeDialect::parseType(DialectAsmParser &parser) const {
  SMLoc location = parser.getCurrentLocation();
  StringRef keyword;
  if (parser.parseKeyword(&keyword))
    return {};
  const auto *name = llvm::find(kKindNames, keyword);
  if (name == kKindNames.end()) {
    parser.emitError(location)
        << "expected dict, list, tuple or none, got " << keyword;
    return {};
  }

  auto kind = static_cast<NodeKind>(name - kKindNames.begin());
  SmallVector<Type> children;
  SmallVector<StringAttr> keys;
  auto parseChild = [&]() -> ParseResult {
    if (kind == NodeKind::Dict) {
      std::string key;
      if (parser.parseString(&key) || parser.parseColon())
        return failure();
      keys.push_back(StringAttr::get(getContext(), key));
    }
    return parser.parseType(children.emplace_back());
  };
  if (kind != NodeKind::None &&
      parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseChild))
    return {};
  return parser.getChecked<TreeType>(location, getContext(), kind,
                                     ArrayRef(children), ArrayRef(keys));
}

void PyTreeDialect::printType(Type type, DialectAsmPrinter &printer) const {
  auto tree = cast<TreeType>(type);
  printer << stringifyNodeKind(tree.getKind());
  if (tree.getKind() == NodeKind::None)
    return;
  printer << '<';
  llvm::interleaveComma(llvm::enumerate(tree.getChildren()), printer,
                        [&](auto child) {
                          if (tree.getKind() == NodeKind::Dict)
                            printer << tree.getKeys()[child.index()] << ": ";
                          printer << child.value();
                        });
  printer << '>';
}
