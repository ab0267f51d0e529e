// Loop distribution. Only the ops on a cycle from a carry back to itself must run step by step.
// Each such cycle gets a loop of its own, and every other op is computed for all steps at once.
// That moves an RNN's input projection before its loop, and its read-out and the gradient of its
// weights after it, as single products.
#pragma once

#include "dialect/ops/loop/Loop.h"

namespace mlir::ssm {

/// Builds at `builder`, on demand, what replaces the results of a loop.
class Distribution {
public:
  Distribution(OpBuilder &builder, LoopOp loop);

  Term result(unsigned index);
  /// An output, summed over the steps.
  Term total(unsigned index) { return totalOf(loop.yielded()[index]); }

  /// The loops built so far: one for each cycle, and for each op that cannot be batched.
  SmallVector<LoopOp> parts;

private:
  static constexpr int noCycle = -1;

  void findCycles();
  int cycleOf(Value value) const { return cycles.lookup_or(value, noCycle); }

  Term outside(Value value);
  Term stacked(Value value);
  Term totalOf(Value value);
  Term history(unsigned carry);

  OpOperand *joiningUse(Value value) const;
  bool isViewOfStack(Value value) const;
  Term viewOfStack(Value value);
  Term batched(Operation *op);
  Term batchedProduct(ContractOp op);
  Term batchedLookup(GatherOp op);
  bool isRepeatedInside(Value value) const;
  void buildPart(Value member);

  OpBuilder &builder;
  LoopOp loop;
  /// A cycle has the number of its first carry.
  DenseMap<Value, int> cycles;
  DenseSet<Value> varying; ///< The body's values that may differ from step to step.
  /// What stands for a body's value outside: all its steps if it varies, and otherwise itself.
  DenseMap<Value, Value> made;
  SmallVector<Value> histories;
};

/// Replaces `loop` by its distribution, and returns the loops of that.
SmallVector<LoopOp> distribute(LoopOp loop);

} // namespace mlir::ssm
