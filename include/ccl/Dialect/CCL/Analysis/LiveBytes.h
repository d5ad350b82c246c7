//===- LiveBytes.h - Memory over a block ----------------------------------===//

#ifndef CCL_DIALECT_CCL_ANALYSIS_LIVEBYTES_H
#define CCL_DIALECT_CCL_ANALYSIS_LIVEBYTES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <vector>

namespace mlir::ccl {

/// The bytes that a block's own tensors and allocations keep live at each of
/// its ops. Those of dynamic size do not count.
class LiveBytes {
public:
  /// The positions of the first and the last op at which a value holds memory.
  struct Life {
    int64_t first, last, bytes;
  };

  explicit LiveBytes(Block &block);

  /// The position of an op that was in the block from the start.
  int64_t getPosition(Operation *op) const { return positions.at(op); }
  /// The life of the memory behind `value`, if the block made it.
  Life *getLife(Value value);

  int64_t getPeak() const { return nodes[1].peak; }
  int64_t getPeak(int64_t first, int64_t last) const {
    return find(1, 0, size - 1, first, last);
  }
  /// Adds `bytes`, which may be negative, at the positions `first` to `last`.
  void add(int64_t first, int64_t last, int64_t bytes) {
    add(1, 0, size - 1, first, last, bytes);
  }

private:
  /// Of a segment tree: what was added to the whole range, and its peak.
  struct Node {
    int64_t added = 0, peak = 0;
  };

  void add(size_t node, int64_t low, int64_t high, int64_t first, int64_t last,
           int64_t bytes);
  int64_t find(size_t node, int64_t low, int64_t high, int64_t first,
               int64_t last) const;

  int64_t size = 0;
  std::vector<Node> nodes;
  DenseMap<Operation *, int64_t> positions;
  std::vector<Life> lives;
  /// A view shares the life of its source.
  DenseMap<Value, size_t> lifeIndices;
};

/// Rewrites one block, letting its peak grow by at most `spare` bytes, and
/// returns by how much it grew.
using BudgetedRewrite = function_ref<int64_t(Block &block, int64_t spare)>;

/// Calls `rewrite` on each block of `function`, outer ones first, and charges
/// the function's allowance of extra live memory, which all passes share.
///
/// The allowance starts at `cap`. If that is negative, it starts at the size of
/// the largest tensor that a collective receives, and at no less than 1 MiB:
/// enough to prefetch one layer of a model, and never to hold them all.
void rewriteWithinBudget(func::FuncOp function, int64_t cap,
                         BudgetedRewrite rewrite);

} // namespace mlir::ccl

#endif // CCL_DIALECT_CCL_ANALYSIS_LIVEBYTES_H
