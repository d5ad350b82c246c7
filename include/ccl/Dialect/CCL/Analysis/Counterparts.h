//===- Counterparts.h - Which ops may pair --------------------------------===//

#ifndef CCL_DIALECT_CCL_ANALYSIS_COUNTERPARTS_H
#define CCL_DIALECT_CCL_ANALYSIS_COUNTERPARTS_H

#include "ccl/Dialect/CCL/Analysis/Calls.h"
#include "ccl/Dialect/CCL/IR/CCL.h"

#include "llvm/ADT/IntEqClasses.h"

namespace mlir::ccl {

/// A collective pairs with itself, and with ops of its kind and groups in other
/// arms of one branch. This numbers the classes that the rule generates, so
/// that ranks can compare a number at run time.
class Counterparts {
public:
  explicit Counterparts(Operation *module);

  /// Sends and receives pair by their order alone, and are all in class 0.
  unsigned getClass(CollectiveOpInterface op) const {
    return classes[indices.lookup(op)];
  }

private:
  void joinAcrossArms(ArrayRef<SmallVector<CollectiveOpInterface>> arms);

  DenseMap<Operation *, unsigned> indices;
  llvm::IntEqClasses classes;
};

} // namespace mlir::ccl

#endif // CCL_DIALECT_CCL_ANALYSIS_COUNTERPARTS_H
