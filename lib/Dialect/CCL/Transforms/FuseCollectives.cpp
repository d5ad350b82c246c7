//===- FuseCollectives.cpp - Buckets --------------------------------------===//
//
// A block is cut into waves, which end at any op with effects and wherever the
// memory budget runs out. In a wave, a collective's stage is the length of the
// longest chain of collectives that it depends on. Those of one stage are thus
// independent, and sorting the wave by stage brings them together.
//
//===----------------------------------------------------------------------===//

#include "Optimization.h"
#include "ccl/Dialect/CCL/Analysis/LiveBytes.h"
#include "ccl/Support/ElementType.h"

#include <queue>
#include <unordered_map>

namespace mlir::ccl {
#define GEN_PASS_DEF_FUSECOLLECTIVESPASS
#include "ccl/Dialect/CCL/Transforms/Passes.h.inc"
} // namespace mlir::ccl

using namespace mlir;
using namespace mlir::ccl;

static constexpr StringLiteral kName = "fuse";

namespace {
/// A bucket, or one pure op that depends on a bucket.
struct Step {
  /// Odd for buckets. Ops of stage 0 stay where they are.
  int64_t stage;
  SmallVector<Operation *, 1> ops;
  int64_t bytes = 0;
};

struct Wave {
  std::vector<Step> steps;
  /// The op before which the wave ends.
  Operation *end = nullptr;
};

/// Plans the waves of one block, without changing it.
class Planner {
public:
  Planner(Block &block, Uniformity &uniformity, int64_t maxBucketBytes,
          int64_t spare)
      : block(block), uniformity(uniformity), maxBucketBytes(maxBucketBytes),
        live(block), limit(live.getPeak() + spare) {}

  void run();

  std::vector<Wave> waves;
  int64_t extraBytes = 0;

private:
  using BucketKey = std::pair<int64_t, CollectiveParams>;
  struct HashKey {
    size_t operator()(const BucketKey &key) const {
      return llvm::hash_combine(key.first, key.second);
    }
  };

  /// All that lasts for one wave.
  struct State {
    Wave wave;
    DenseMap<Operation *, int64_t> stages;
    std::unordered_map<BucketKey, size_t, HashKey> openBuckets;
    bool fusesAny = false;

    /// What the wave keeps live to its end: those still live anyway, by the end
    /// of their lives, and the bytes of the others.
    DenseSet<const LiveBytes::Life *> held;
    std::priority_queue<std::pair<int64_t, int64_t>,
                        std::vector<std::pair<int64_t, int64_t>>,
                        std::greater<>>
        stillLive;
    int64_t overdueBytes = 0, peak = 0;
  };

  std::optional<int64_t> getFusableBytes(Operation *op);
  int64_t getLevel(Operation *op) const;
  void hold(Value value);
  bool fitsBudget(Operation *op);
  void addToBucket(CollectiveOpInterface op, int64_t stage, int64_t bytes);
  void endWave(Operation *end);

  Block &block;
  Uniformity &uniformity;
  int64_t maxBucketBytes;
  LiveBytes live;
  int64_t limit;
  State state;
};
} // namespace

std::optional<int64_t> Planner::getFusableBytes(Operation *candidate) {
  CollectiveOpInterface op = asValueCollective(candidate);
  if (!op || op.getInfo().isPointToPoint())
    return std::nullopt;
  StringRef reason = whyUntouchable(op, uniformity);
  if (!reason.empty()) {
    remarkMissed(op, kName, reason);
    return std::nullopt;
  }
  std::optional<int64_t> bytes = getMovedBytes(op);
  if (!bytes)
    remarkMissed(op, kName, "its size is not known");
  return bytes;
}

/// The number of collectives in the wave's longest chain that leads to `op`.
int64_t Planner::getLevel(Operation *op) const {
  int64_t level = 0;
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      level = std::max(level,
                       (state.stages.lookup(operand.getDefiningOp()) + 1) / 2);
  });
  return level;
}

void Planner::hold(Value value) {
  const LiveBytes::Life *life = live.getLife(value);
  if (life && state.held.insert(life).second)
    state.stillLive.emplace(life->last, life->bytes);
}

/// Whether the wave can go on past `op` within the budget.
bool Planner::fitsBudget(Operation *op) {
  int64_t position = live.getPosition(op);
  for (; !state.stillLive.empty() && state.stillLive.top().first < position;
       state.stillLive.pop())
    state.overdueBytes += state.stillLive.top().second;
  // Ops that have moved run at the end, beside what is live there.
  int64_t peak = std::max(live.getPeak(position, position) + state.overdueBytes,
                          state.peak);
  if (peak > limit)
    return false;
  state.peak = peak;
  return true;
}

void Planner::addToBucket(CollectiveOpInterface op, int64_t stage,
                          int64_t bytes) {
  CollectiveParams params = op.getParams();
  params.structure = {};
  if (getPartitionId(params.groups) == 0)
    params.groups = {};
  std::vector<Step> &steps = state.wave.steps;
  auto [open, isNew] =
      state.openBuckets.try_emplace({stage, params}, steps.size());
  if (!isNew && steps[open->second].bytes + bytes > maxBucketBytes) {
    remarkMissed(op, kName,
                 "the bucket would exceed " + Twine(maxBucketBytes) + " bytes");
    open->second = steps.size();
  } else if (isNew && stage > 1) {
    remarkMissed(op, kName,
                 "it depends on the result of an earlier collective");
  }
  if (open->second == steps.size())
    steps.push_back({stage, {}});
  else
    state.fusesAny = true;
  steps[open->second].ops.push_back(op);
  steps[open->second].bytes += bytes;
}

void Planner::endWave(Operation *end) {
  if (state.wave.steps.empty())
    return;
  if (state.fusesAny) {
    state.wave.end = end;
    waves.push_back(std::move(state.wave));
    extraBytes = std::max(extraBytes, state.peak - live.getPeak());
  }
  state = State();
}

void Planner::run() {
  for (Operation &op : block) {
    std::optional<int64_t> bytes = getFusableBytes(&op);
    if (&op == &block.back() || (!bytes && !isMemoryEffectFree(&op))) {
      endWave(&op);
      continue;
    }
    if (!state.wave.steps.empty() && !fitsBudget(&op)) {
      remarkMissed(state.wave.steps.front().ops.front(), kName,
                   "not fused with later collectives: " + kOverBudget);
      endWave(&op);
    }
    int64_t stage = 2 * getLevel(&op) + (bytes ? 1 : 0);
    if (stage == 0)
      continue;
    op.walk([&](Operation *inner) {
      // What one moved pure op hands the next is as short-lived as before.
      for (Value operand : inner->getOperands())
        if (bytes || state.stages.lookup(operand.getDefiningOp()) != stage)
          hold(operand);
    });
    state.stages[&op] = stage;
    if (bytes)
      addToBucket(cast<CollectiveOpInterface>(op), stage, *bytes);
    else
      state.wave.steps.push_back({stage, {&op}});
  }
}

static void fuse(ArrayRef<Operation *> bucket, Operation *end) {
  SmallVector<std::pair<Value, Value>> transfers;
  SmallVector<Location> locations;
  for (Operation *op : bucket) {
    for (auto [source, result] : llvm::zip_equal(
             cast<CollectiveOpInterface>(op).getSources(), op->getResults()))
      transfers.emplace_back(source, result);
    locations.push_back(op->getLoc());
  }
  // With the widest elements first, buffers side by side are all aligned.
  llvm::stable_sort(transfers, [](const auto &lhs, const auto &rhs) {
    auto rank = [](Value value) {
      cclrt_type type = getRuntimeType(value.getType()).value_or(CCLRT_U8);
      return std::pair(cclrt::bytesOf(type), type);
    };
    return rank(lhs.first) > rank(rhs.first);
  });
  auto sources = llvm::to_vector(llvm::make_first_range(transfers));
  auto results = llvm::to_vector(llvm::make_second_range(transfers));

  CollectiveParams params =
      cast<CollectiveOpInterface>(bucket.front()).getParams();
  params.structure = {};
  OpBuilder builder(end);
  Operation *fused =
      createCollective(builder, builder.getFusedLoc(locations), params,
                       ValueRange(results).getTypes(), sources);
  remarkDone(bucket.front(), kName,
             "fused " + Twine(bucket.size()) + " collectives into one");
  for (auto [old, replacement] : llvm::zip_equal(results, fused->getResults()))
    old.replaceAllUsesWith(replacement);
  for (Operation *op : bucket)
    op->erase();
}

namespace {
struct FuseCollectives : ccl::impl::FuseCollectivesPassBase<FuseCollectives> {
  using Base::Base;

  void runOnOperation() override {
    Uniformity uniformity(getOperation());
    auto fuseIn = [&](Block &block, int64_t spare) {
      Planner planner(block, uniformity, maxBucketBytes, spare);
      planner.run();
      // A wave's end may be in the next wave, so earlier waves go first.
      for (Wave &wave : planner.waves) {
        llvm::stable_sort(wave.steps, [](const Step &lhs, const Step &rhs) {
          return lhs.stage < rhs.stage;
        });
        for (const Step &step : wave.steps) {
          if (step.ops.size() == 1)
            step.ops.front()->moveBefore(wave.end);
          else
            fuse(step.ops, wave.end);
        }
      }
      return planner.extraBytes;
    };
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      rewriteWithinBudget(function, maxExtraBytes, fuseIn);
  }
};
} // namespace
