// A simulated launch as its template sees it: parameters, and stages to call.
#pragma once

#include "dialect/Ops.h"
#include "tools/ssmc-opt/Simulator.h"

namespace mlir::ssm {

using Point = std::array<int64_t, 3>;
using Numbers = SmallVector<double>;

struct Launch {
  Simulator &memory;
  KernelOp kernel;
  SmallVector<ParamOp> params = llvm::to_vector(kernel.getOps<ParamOp>());
  SmallVector<StageOp> stages = llvm::to_vector(kernel.getOps<StageOp>());
  ArrayRef<int64_t> shape = params[0].getInts();
  StringRef broken; ///< How the launch broke its template's contract, if it did.

  Launch(Simulator &memory, KernelOp kernel) : memory(memory), kernel(kernel) {}

  double &at(ParamOp param, int64_t index) {
    return memory.cell(param.getBuffer(), int64_t(param.getOffset()) + index);
  }

  /// Runs a stage at one point, and returns what it gives.
  Numbers call(StageOp stage, Point point, ArrayRef<double> in = {});
};

} // namespace mlir::ssm
