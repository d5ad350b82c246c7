//===- Optimization.h - Shared by the optimiser ---------------------------===//

#ifndef CCL_LIB_DIALECT_CCL_TRANSFORMS_OPTIMIZATION_H
#define CCL_LIB_DIALECT_CCL_TRANSFORMS_OPTIMIZATION_H

#include "ccl/Dialect/CCL/Analysis/Uniformity.h"
#include "ccl/Dialect/CCL/IR/Program.h"
#include "ccl/Dialect/CCL/Transforms/Passes.h"

#include "mlir/IR/Remarks.h"

namespace mlir::ccl {

/// Says that `pass` changed `op`, and how.
inline void remarkDone(Operation *op, StringRef pass, const Twine &what) {
  if (op->getContext()->getRemarkEngine())
    remark::passed(op->getLoc(),
                   remark::RemarkOpts::name(pass).category(kRemarkCategory))
        << what.str();
}

/// Says why `pass` left `op` alone.
inline void remarkMissed(Operation *op, StringRef pass, const Twine &why) {
  if (op->getContext()->getRemarkEngine())
    remark::missed(op->getLoc(),
                   remark::RemarkOpts::name(pass).category(kRemarkCategory))
        << why.str();
}

inline constexpr StringLiteral kOverBudget =
    "it would keep too much memory live";

/// Why no pass may change `op`, or nothing.
inline StringRef whyUntouchable(CollectiveOpInterface op,
                                Uniformity &uniformity) {
  if (op.getParams().pinned)
    return "it is pinned";
  if (!uniformity.runsTogether(op))
    return "not all members provably run this very op";
  return {};
}

/// `op` as a collective in value form that communicates, or null.
inline CollectiveOpInterface asValueCollective(Operation *op) {
  auto collective = dyn_cast_or_null<CollectiveOpInterface>(op);
  return collective && collective.isValueForm() && collective.communicates()
             ? collective
             : CollectiveOpInterface();
}

/// The bytes of all of `types`, if all are static.
inline std::optional<int64_t> getStaticBytes(TypeRange types) {
  int64_t total = 0;
  for (Type type : types) {
    std::optional<int64_t> bytes = getStaticBytes(type);
    if (!bytes)
      return std::nullopt;
    total += *bytes;
  }
  return total;
}

/// The bytes of the larger side of `op`, if all its types are static.
inline std::optional<int64_t> getMovedBytes(CollectiveOpInterface op) {
  auto given = getStaticBytes(TypeRange(op.getSources()));
  auto received = getStaticBytes(op.getReceivedTypes());
  return given && received ? std::optional(std::max(*given, *received))
                           : std::nullopt;
}

} // namespace mlir::ccl

#endif // CCL_LIB_DIALECT_CCL_TRANSFORMS_OPTIMIZATION_H
