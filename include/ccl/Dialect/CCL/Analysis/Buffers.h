//===- Buffers.h - What memrefs share -------------------------------------===//

#ifndef CCL_DIALECT_CCL_ANALYSIS_BUFFERS_H
#define CCL_DIALECT_CCL_ANALYSIS_BUFFERS_H

#include "mlir/IR/Value.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::ccl {

/// The memref that `buffer` is a view of, or itself.
Value getUnderlyingBuffer(Value buffer);

/// Like getUnderlyingBuffer, but only through views of all its bytes in order.
Value stripReshapes(Value buffer);

bool mayOverlap(Value lhs, Value rhs);
bool mustOverlap(Value lhs, Value rhs);

/// Finds an op, `op` or one inside it, that writes or frees one of `sources`,
/// or touches one of `destinations`, by the given test of overlap. With
/// `fearUnknown`, an op whose effects cannot be told counts too.
Operation *findDisturbance(Operation *op, ValueRange sources,
                           ValueRange destinations,
                           function_ref<bool(Value, Value)> overlaps,
                           bool fearUnknown);

} // namespace mlir::ccl

#endif // CCL_DIALECT_CCL_ANALYSIS_BUFFERS_H
