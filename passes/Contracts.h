// What each stage leaves behind. A pass checks the contract that it needs and the one that it
// makes.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

enum class Contract {
  Functional, ///< Only ssm's ops on values, in regions too; no mutation.
  Real,       ///< Functional, with no complex type.
  Launches,   ///< Only buffers and kernels.
  Planned,    ///< Launches, with every buffer placed.
};

LogicalResult verifyContract(ModuleOp module, Contract contract);

} // namespace mlir::ssm
