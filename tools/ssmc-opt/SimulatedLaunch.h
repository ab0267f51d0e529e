// A simulated launch as its template sees it: buffers, and stages to call.
#pragma once

#include "dialect/Ops.h"
#include "tools/ssmc-opt/Simulator.h"

namespace mlir::ssm {

using Point = std::array<int64_t, 3>;
using Numbers = SmallVector<double>;

struct SimulatedLaunch {
  Simulator &memory;
  Launch launch;
  SmallVector<BufferArgument> buffers =
      llvm::to_vector(launch.arguments().getOps<BufferArgument>());
  SmallVector<StageOp> stages = llvm::to_vector(launch.arguments().getOps<StageOp>());
  StringRef broken; ///< How the launch broke its template's contract, if it did.

  SimulatedLaunch(Simulator &memory, Launch launch) : memory(memory), launch(launch) {}

  double &at(BufferArgument argument, int64_t index) {
    return memory.cell(argument.getBuffer(), int64_t(argument.getOffset()) + index);
  }

  /// Runs a stage at one point, and returns what it gives.
  Numbers call(StageOp stage, Point point, ArrayRef<double> in = {});
};

} // namespace mlir::ssm
