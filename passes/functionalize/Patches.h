// A write to a few slices of a large input is returned as those slices, not as a copy of the whole.
#pragma once

#include "passes/functionalize/WriteLog.h"

namespace mlir::ssm {

class Patches {
public:
  /// `base`, with slice positions[i] of `axis` replaced by slice i of `values`.
  struct Edit {
    Term base, positions, values;
    int64_t axis;
  };
  void note(Value result, const Edit &edit) { edits.try_emplace(result, edit); }

  /// If `value` is `argument` after writes that are small enough, adds them to the function's
  /// results as a Patch and its Positions: as slices along one axis, or else as the log's rows.
  LogicalResult addResults(func::FuncOp function, BlockArgument argument, Value value,
                           const WriteLog &log) const;

private:
  /// Merges the edits that lead from `argument` to `value`. Fails unless they are all along one
  /// axis.
  std::optional<Edit> slicesOf(BlockArgument argument, Value value, bool complex) const;

  DenseMap<Value, Edit> edits;
};

} // namespace mlir::ssm
