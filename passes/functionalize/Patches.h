// A write to a few slices of a large input is returned as those slices, not as a copy of the whole.
#pragma once

#include "dialect/Port.h"
#include "dialect/Term.h"

namespace mlir::ssm {

class Patches {
public:
  /// `base`, with slice positions[i] of `axis` replaced by slice i of `values`.
  struct Edit {
    Term base, positions, values;
    int64_t axis;
  };
  void note(Value result, const Edit &edit) { edits.try_emplace(result, edit); }

  /// If `value` is `argument` after edits that are small enough, adds them to the function's
  /// results as a Patch and its Positions.
  LogicalResult addResults(func::FuncOp function, BlockArgument argument, Value value) const;

private:
  DenseMap<Value, Edit> edits;
};

} // namespace mlir::ssm
