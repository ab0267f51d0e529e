// What each template computes, by the formulas of docs/kernels.md.
#pragma once

#include "dialect/Ops.h"
#include "tools/ssmc-opt/Simulator.h"

namespace mlir::ssm {

LogicalResult applyFormula(Simulator &memory, Launch launch);

} // namespace mlir::ssm
