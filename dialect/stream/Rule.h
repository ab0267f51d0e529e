// How an op is computed on a stream, a block of time at once. Each family's Streaming.cpp has its
// ops' rules, and passes/stream/ puts them together.
//
// A rule treats its operands as endless. Steps are numbered as in the whole sequence, and a stream
// that lags starts with steps of negative numbers, whose values mean nothing.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// The steps of an operand that step i of the result reads: each j for which
///   i * down + first  <=  j * up  <=  i * down + last.
struct Reach {
  /// The operand is needed whole, or not at all.
  static constexpr int64_t whole = -1, unused = -2;

  int64_t axis = whole; ///< The operand's time axis.
  int64_t first = 0, last = 0, down = 1, up = 1;
  bool zeros = false; ///< Whether its steps before the first must be zeros.
  /// A mask has a second time axis, along which it has the steps of the operand `crossOperand`.
  int64_t crossAxis = -1;
  unsigned crossOperand = 0;
};

/// The steps that a rule is asked to compute, and the stream's state.
class StreamBlock {
public:
  virtual ~StreamBlock() = default;

  /// The number of each step that the given operand has, as a vector.
  virtual Term stepsOf(unsigned operand) = 0;
  /// The same for the result.
  virtual Term steps() = 0;
  /// `x` where the result's steps along `axis` exist, and `fill` before them.
  virtual Term orBeforeStart(Term x, int64_t axis, double fill) = 0;
  /// Whether any block has steps before the first.
  virtual bool lags() const = 0;

  /// A value that is zero in the first block. `keep` must give that of the next. `order` is that of
  /// its axes in memory, where a complex number's parts are a last axis. If empty, it is row-major.
  virtual Term state(ArrayRef<Extent> shape, Type element, ArrayRef<int64_t> order = {}) = 0;
  /// The same, but it starts as `initial`.
  virtual Term carried(Term initial) = 0;
  virtual void keep(Term state, Term next) = 0;

  /// `value`'s shape, with this block's steps along `axis`.
  Shape shapeFor(Value value, int64_t axis) const { return resized(shapeOf(value), axis, count); }

  OpSite site;
  /// Null where the reach is `unused`.
  SmallVector<Term> operands;
  Extent count;    ///< How many steps of the result.
  int64_t longest; ///< The most that there can be.
  /// In the numbering of the block's own steps, `first` and `last` of the first operand that has a
  /// time axis are greater by this.
  int64_t shift;
};

/// How much an op suggests that the axis along which it works is time.
enum class Evidence { None, Padding, Window, Recurrence };

struct BlockRule {
  SmallVector<Reach> operands;
  /// Gives all of the op's results. One with no time axis is its value after the block.
  std::function<SmallVector<Term>(StreamBlock &)> build;
  Evidence evidence = Evidence::None;
  /// Whether it keeps state. It is then built once, and given each step exactly once.
  bool carries = false;
  /// Whether the queried result starts with a step before the block, as a loop's history does.
  bool startsEarlier = false;
  /// If not empty, why the op cannot be streamed, and what to do.
  std::string problem, advice;
};

struct TimeQuery {
  unsigned result;
  int64_t axis; ///< The result's time axis.
  /// Whether a value depends on an input that comes block by block.
  function_ref<bool(Value)> varies;
};

} // namespace mlir::ssm

#include "StreamInterfaces.h.inc"

namespace mlir::ssm {

template <class Op, std::optional<BlockRule> (*Rule)(Op, const TimeQuery &)>
struct WithBlockRule : Streamable::ExternalModel<WithBlockRule<Op, Rule>, Op> {
  std::optional<BlockRule> blockRule(Operation *op, const TimeQuery &query) const {
    return Rule(cast<Op>(op), query);
  }
  static void attach(MLIRContext &context) { Op::template attachInterface<WithBlockRule>(context); }
};

/// The rule of an op that treats each step alone. `axes` has each operand's time axis, or -1.
BlockRule stepwiseRule(Operation *op, int64_t time, ArrayRef<int64_t> axes);

/// `rule`, for an op that needs steps which are arbitrarily far ahead.
BlockRule looksAhead(BlockRule rule, const Twine &because);

/// `count` elements from `start` on. Unlike a slice, this is not moved into the pieces of a concat,
/// which would give each relation between their sizes a program of its own.
Term stretchOf(Term x, int64_t axis, Extent start, Extent count);

/// The hooks `Family::attachInterfaces`.
void streamShapes(MLIRContext &context);
void streamIndexing(MLIRContext &context);
void streamLoops(MLIRContext &context);
void streamMlstm(MLIRContext &context);
void streamScans(MLIRContext &context);
void streamConvolutions(MLIRContext &context);
void streamLongFilters(MLIRContext &context);
void streamAttention(MLIRContext &context);

} // namespace mlir::ssm
