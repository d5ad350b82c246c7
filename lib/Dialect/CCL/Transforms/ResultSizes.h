//===- ResultSizes.h - Sizes of what is received --------------------------===//

#ifndef CCL_LIB_DIALECT_CCL_TRANSFORMS_RESULTSIZES_H
#define CCL_LIB_DIALECT_CCL_TRANSFORMS_RESULTSIZES_H

#include "ccl/Dialect/CCL/IR/CCL.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::ccl {

/// What the compiler knows that spares an exchange of sizes.
struct SizeKnowledge {
  /// The sources of a broadcast or a scatter have the same shapes on all
  /// members.
  bool sourcesAgree = false;
  /// The sources of an uneven gather are the pieces of axes this long.
  SmallVector<int64_t> wholeLengths;
  /// A counterpart may need sizes, so all travel, whatever this op's types are.
  bool exchangesAll = false;
};

/// Emits, before a collective, the code that finds the sizes of its results.
class ResultSizes {
public:
  using Shape = SmallVector<OpFoldResult>;

  ResultSizes(ImplicitLocOpBuilder &builder, CollectiveOpInterface op)
      : builder(builder), op(op), params(op.getParams()) {}

  /// The shape of each result of an op in value form, and none for the other
  /// forms. All sizes that must travel go in one exchange.
  SmallVector<Shape> compute(const SizeKnowledge &knowledge);

  /// What the senders hold along the axis, if `compute` has learnt it.
  Value getExtents() const { return extents; }

  /// Emits the message with dynamic sizes that goes ahead of a send or a
  /// receive, and returns the sizes received.
  SmallVector<Value> exchangeWithPeer();

  /// The offset and the length of this rank's piece of `length`.
  std::pair<Value, Value> getOwnPiece(Value length) {
    return getPiece(length, getPosition());
  }

private:
  Value index(int64_t number);
  Value asValue(OpFoldResult size);
  Value getPosition();
  Value getMembers();
  std::pair<Value, Value> getPiece(Value length, Value position);
  Value getGivenSize(Value position);

  Value allocate(Value length);
  Value pack(ValueRange numbers);
  SmallVector<Value> unpack(Value list, size_t count);
  Operation *exchange(cclrt_kind kind, Value source, Value destination,
                      TypeRange results = {});

  void learnFromRoot(MutableArrayRef<Shape> sources, bool learnsAll);
  SmallVector<Value> learnJoinedLengths(ArrayRef<Shape> sources,
                                        ArrayRef<int64_t> wholeLengths);

  ImplicitLocOpBuilder &builder;
  CollectiveOpInterface op;
  CollectiveParams params;
  Value extents;
};

} // namespace mlir::ccl

#endif // CCL_LIB_DIALECT_CCL_TRANSFORMS_RESULTSIZES_H
