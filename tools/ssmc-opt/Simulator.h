// Runs planned launches by the formulas of docs/kernels.md, in float64 and with no C++ compiler.
#pragma once

#include "dialect/core/Port.h"

namespace mlir::ssm {

class Simulator {
public:
  /// The cell of one element of a buffer. Buffers that plan made to overlap share cells, and a cell
  /// that nothing has written holds NaN.
  double &cell(Value buffer, int64_t index);

  /// Fails, with a diagnostic, if a launch breaks its template's contract. The tape stays.
  LogicalResult run(func::FuncOp function);

private:
  using Bytes = std::vector<double>;
  DenseMap<Value, Bytes> arguments;
  Bytes tape, scratch;
};

} // namespace mlir::ssm
