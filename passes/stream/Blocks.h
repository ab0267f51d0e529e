// Builds a function's values for one block of time, with the state that this takes.
#pragma once

#include "passes/stream/Timeline.h"

namespace mlir::ssm {

/// Some steps of a value that has `rate` steps in each hop. They start `first` after the block's
/// own start, and are `extra` more than the block has.
struct Window {
  int64_t rate, first = 0, extra = 0;
};

class Blocks {
public:
  /// A block has `hops` hops, of which there can be `mostHops`. New ops go before the return.
  Blocks(func::FuncOp function, Timeline &timeline, Extent hops, int64_t mostHops);

  /// With `zeros`, steps before the start are zeros.
  Term steps(TimedValue timed, Window window, bool zeros = false);
  /// A value with no time axis.
  Term whole(Value value, Use use);
  /// The number of hops that the stream has taken, this block included.
  Term hopsTaken();
  int64_t rateOf(TimedValue timed) { return timeline.of(timed).rate->times(timeline.hop); }
  Port portInBlocks(Port port, int64_t time, int64_t rate) const;

  /// Gives each value the state for its earlier steps, and returns all next states from the
  /// function. Nothing more can be built afterwards.
  void finish();

  /// The first table to end, and the hops that it lasts for.
  std::optional<std::pair<Value, int64_t>> shortestTable;

private:
  class RuleBlock;

  /// A value that is computed once for each step, and the stand-ins for the windows on it that
  /// start before the block.
  struct Stored {
    Term block;
    Window window;
    SmallVector<std::pair<Operation *, Window>> earlier;
  };
  using Key = std::tuple<Value, int64_t, int64_t, int64_t, int64_t>;

  Extent countOf(Window window) const { return hops * window.rate + window.extra; }
  OpSite siteOf(Value value) { return {builder, value.getLoc()}; }

  Term build(TimedValue timed, Window window);
  bool isStored(TimedValue timed);
  bool startsWithZeros(TimedValue timed);
  Stored &stored(TimedValue timed, int64_t rate);
  SmallVector<Term> applyRule(TimedValue timed, Window window);
  SmallVector<Term> resultsOfCarrying(TimedValue timed, int64_t rate);
  Term lookUp(TimedValue table, Window window);
  Term mask(Value value, int64_t queries, Window ofQueries, int64_t keys, Window ofKeys);
  Term buildWhole(Value value, Use use);
  Term firstSteps(TimedValue timed, int64_t count);

  Term hopsBefore();
  Term numbersOf(Window window, OpSite site);
  Term orBeforeStart(Term x, int64_t axis, Window window, double fill);
  Term addState(OpSite site, ArrayRef<Extent> shape, Type element, ArrayRef<int64_t> order = {});

  func::FuncOp function;
  Timeline &timeline;
  Extent hops;
  int64_t mostHops;
  OpBuilder builder;
  DenseMap<Key, Term> built;
  DenseMap<std::tuple<Value, Key, Key>, Term> masks;
  llvm::MapVector<std::pair<TimedValue, int64_t>, std::unique_ptr<Stored>> storedValues;
  DenseMap<std::pair<Operation *, int64_t>, SmallVector<Term>> carrying;
  /// Maps each state, as rules see it, to its argument and its next value.
  llvm::MapVector<Value, std::pair<BlockArgument, Term>> states;
  Term counter;
};

} // namespace mlir::ssm
