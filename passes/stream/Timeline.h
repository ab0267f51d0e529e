// Follows one choice of the time axis through a function, and finds for each value how fast its
// steps come, how late, or why it cannot be computed block by block.
#pragma once

#include "dialect/stream/Rule.h"

#include <map>

namespace mlir::ssm {

/// A value, and its time axis.
using TimedValue = std::pair<Value, int64_t>;

/// A value's steps for each step of the input.
struct Rate {
  int64_t steps = 1, per = 1;

  int64_t times(int64_t count) const { return llvm::divideFloorSigned(count * steps, per); }
  bool operator==(const Rate &) const = default;
};

struct Obstacle {
  Value value; ///< Null if there is none.
  std::string problem, advice;
  bool lacksRule = false; ///< Whether its op may be taken apart into ops that have one.

  explicit operator bool() const { return bool(value); }
};

struct Timing {
  Obstacle obstacle;
  /// None for a value that follows from positions and weights, and so comes at any rate.
  std::optional<Rate> rate;
  /// Once the input has given n steps at this rate, steps below n - delay are known. It is negative
  /// after padding, and there is none for a value that is known from the start.
  std::optional<int64_t> delay;
  /// Nothing is known until the input has given more steps than this, as after reflected padding.
  int64_t ready = -1;
  /// None for an input, and for a table: a value that is computed whole, and then looked up.
  std::optional<BlockRule> rule;
  /// The inputs that it reads step by step, and the hop that all values on the way need.
  llvm::SmallSetVector<TimedValue, 2> inputs;
  int64_t hop = 1;

  /// Takes over what an operand needs.
  void include(const Timing &operand);
};

/// What a value with no time axis may take from a sequence, besides its first few steps.
enum class Use {
  Operand, ///< Nothing.
  Output,  ///< Its last step or state, for which a stream has its latest.
  Status,  ///< A minimum over all steps, for which a stream has that over the block.
};

/// The rule of the op that defines a value, if it has one for that axis.
std::optional<BlockRule> ruleFor(TimedValue timed, function_ref<bool(Value)> varies);

/// `sources`, and the values of their function that depend on them.
DenseSet<Value> dependentsOf(func::FuncOp function, ArrayRef<Value> sources);

class Timeline {
public:
  /// Visits all that the function returns.
  Timeline(func::FuncOp function, TimedValue input);

  const Timing &of(TimedValue timed);
  /// For a value that is not cut into blocks. It has no rate, delay or rule.
  const Timing &ofWhole(Value value, Use use);
  /// The axis along which a value follows the input, or -1.
  int64_t timeAxisOf(Value value);
  /// The same, or else an axis of a value that follows from weights and positions and is as long as
  /// a sequence. `istft` checks such a value, the sum of its windows.
  int64_t checkedAxisOf(Value value);
  bool varies(Value value) const { return dependents.contains(value); }
  /// The delay at which a value that has a rate can be given out.
  int64_t delayOf(TimedValue timed);
  /// The sequence of which `value` is the last step or the last state; or null.
  TimedValue sequenceEndingIn(Value value);
  /// How many steps the slice needs, if it takes only the first few of a sequence; or else zero.
  int64_t stepsAtStart(Value value);

  Obstacle obstacle;
  llvm::MapVector<Value, int64_t> inputs; ///< Those that come in blocks, with their time axes.
  int64_t hop = 1;                        ///< The fewest input steps that give whole steps of all.
  int64_t length;                         ///< The example's steps, in whole hops.
  int64_t longestDelay = 0;               ///< Of any output, in the input's steps.

private:
  void visitResults();
  Timing follow(TimedValue timed);
  Timing followInput(BlockArgument argument, int64_t axis);
  Timing followRule(TimedValue timed, const BlockRule &rule);
  Timing followWhole(Value value, Use use);
  Obstacle obstacleInMask(Value mask, int64_t queries, int64_t keys);

  func::FuncOp function;
  int64_t exampleLength;
  DenseSet<Value> dependents;
  DenseMap<TimedValue, std::unique_ptr<Timing>> timings, wholes;
  DenseSet<std::tuple<Value, int64_t, int64_t>> masks;
};

} // namespace mlir::ssm
