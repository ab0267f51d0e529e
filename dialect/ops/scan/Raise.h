// The rewrites that find scans, and what else Family.cpp registers.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// Distributes each loop, and turns the parts that are linear in their carry into scans.
void raiseLoops(func::FuncOp function);

void addMatrixScanPatterns(RewritePatternSet &patterns);
void addLogSpacePatterns(RewritePatternSet &patterns);

/// Why a linear or feedback scan is not a matrix scan, as a clause for `ssmc explain`. It is empty
/// if the scan's inputs are as large as its states, so that there is nothing to gain.
StringRef obstacleToMatrixScan(Operation *scan);

} // namespace mlir::ssm
