// Builds loops, and takes them apart.
#pragma once

#include "dialect/Ops.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {

/// From the carried values and the slices of the sequences, builds a step. Returns the next carried
/// values, followed by the step's outputs.
using StepBuilder = function_ref<SmallVector<Term>(ArrayRef<Term> carried, ArrayRef<Term> sliced)>;

/// The step may use any value from outside, which becomes an invariant. An `ssm.check` in it
/// becomes a further output, and one check after the loop.
LoopOp buildLoop(OpSite site, ArrayRef<Term> initial, ArrayRef<Term> sequences, Extent steps,
                 bool reverse, StepBuilder step);

/// Copies the body of `loop` to `site`, with these values for its arguments. Returns the map from
/// the body's values to the copies.
IRMapping copyStep(OpSite site, LoopOp loop, ArrayRef<Term> carried, ArrayRef<Term> sliced,
                   ArrayRef<Term> invariants);

/// Replaces `loop` by a copy of its body for each step.
void unroll(LoopOp loop);

/// A line of `ssmc explain`, which says what became of a loop.
void report(Location location, Extent steps, const Twine &outcome);
inline void report(LoopOp loop, const Twine &outcome) {
  report(loop.getLoc(), loop.length(), outcome);
}

/// The values of the body that the `wanted` results depend on, at any step. `follow` gives the
/// values that an op's results depend on.
DenseSet<Value> valuesBehind(LoopOp loop, function_ref<bool(unsigned result)> wanted,
                             function_ref<SmallVector<Value>(Operation *)> follow);

/// The operands of an op, and the values of its own block that its regions use.
SmallVector<Value> inputsOf(Operation *op);

} // namespace mlir::ssm
