// Logs the writes to each large input. While they are small, the input's patch and any small read
// of it are built from the log, so that its whole new value is never computed.
#pragma once

#include "dialect/core/Port.h"
#include "passes/functionalize/Selection.h"

namespace mlir::ssm {

/// Below this size, a copy of an input costs less than the launches that make a patch.
constexpr int64_t fewestPatchedBytes = 64 << 10;

class WriteLog {
public:
  explicit WriteLog(func::FuncOp function);

  void add(const Selection &target, Term values);

  /// Rows are the slices of an input after its leading axes are merged into one.
  struct Rows {
    Term positions, values;
  };
  /// The rows that were written to `argument`, in order. Nothing unless they take at most
  /// `mostBytes` and are far cheaper than a copy.
  std::optional<Rows> written(BlockArgument argument, int64_t mostBytes) const;

  /// What the selected elements hold now, in row-major order and without a gradient path. Null
  /// unless that is far cheaper than reading them from the whole.
  Term read(const Selection &source, OpSite site) const;

private:
  struct Write {
    Selection target;
    Term values;
  };
  static Rows rowsOf(ArrayRef<Write> writes, ArrayRef<Extent> rowShape);

  /// Has an entry for each large input that shares its memory with no other.
  DenseMap<Value, SmallVector<Write, 0>> logs;
};

} // namespace mlir::ssm
