// Runs planned launches in float64 and with no C++ compiler, to test the passes that made them.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

class Simulator {
public:
  /// The cell of one element of a buffer. Buffers that plan made to overlap share cells, and a cell
  /// that nothing has written holds NaN.
  double &cell(Value buffer, int64_t index);

  /// Fails, with a diagnostic, if a launch breaks its template's contract. The tape stays.
  LogicalResult run(func::FuncOp function);

private:
  LogicalResult run(Block &launches);

  using Bytes = std::vector<double>;
  DenseMap<Operation *, int64_t> steps; ///< The step that each loop is at.
  DenseMap<Value, Bytes> arguments;
  Bytes tape, scratch;
};

/// One launch as its template sees it. A launch's `simulate` gets f64 terms from its stages and
/// buffers, applies ops to them, and passes the results on. Those ops' `evaluate` does the work.
/// Stages are numbered in the order of the launch's body, and so are buffers.
class SimulatedLaunch {
public:
  SimulatedLaunch(Simulator &memory, Launch launch);

  /// Calls a stage at every point of `extents`, with those elements of `inputs` as its arguments.
  /// Returns a term [c0, c1, c2] for each value that it yields.
  SmallVector<Term> call(unsigned stage, Extents extents, ArrayRef<Term> inputs = {});
  Term load(unsigned stage, Extents extents) { return call(stage, extents)[0]; }
  void store(unsigned stage, ArrayRef<Term> values);
  /// Runs the stages `phases` in turn, and then `finish` once for each row. Each takes `known`, and
  /// the totals along `axes` of what the earlier phases yielded.
  void reduce(llvm::iota_range<size_t> phases, unsigned finish, Extents extents,
              ArrayRef<int64_t> axes, SmallVector<Term> known = {});

  /// The leading axes have the argument's strides, and the rest are row-major.
  Term read(unsigned buffer, ArrayRef<Extent> shape);
  void write(unsigned buffer, Term values);

  const SmallVector<StageOp> stages;
  const SmallVector<BufferArgument> buffers;
  bool leftItsSizes = false; ///< Whether a stage was called at a point that it does not have.

private:
  using Point = std::array<int64_t, 3>;
  Elements callAt(StageOp stage, Point point, ArrayRef<Scalar> inputs);
  void forEachCell(unsigned buffer, ArrayRef<Extent> shape, function_ref<void(double &)> visit);
  Term hold(ArrayRef<Extent> shape, Elements elements);
  const Scalar *elementsOf(Value value);

  Simulator &memory;
  Block formula;
  OpBuilder builder;
  DenseMap<Value, Elements> held;
};

} // namespace mlir::ssm
