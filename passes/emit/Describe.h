// What a launch is in the user's terms, for reports and for readers of the generated source.
#pragma once

#include "dialect/Ops.h"
#include "passes/emit/Program.h"

namespace mlir::ssm {

/// A record with its module, algorithm, fused ops, sources and bytes moved.
ssmc::LaunchRecord describeLaunch(Launch kernel);

/// A C identifier made from the launch's module and algorithm.
std::string kernelName(const ssmc::LaunchRecord &launch);

/// Comment lines that quote the source that `kernel` came from.
std::string kernelComment(Launch kernel);

} // namespace mlir::ssm
