// The forms that the IR takes between passes. A pass checks the form that it needs.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

enum class Contract {
  Functional, ///< Only ssm's ops on values, in regions too; no mutation.
  Real,       ///< Functional, with no complex type.
  Scheduled,  ///< Real, and each function has groups and layouts.
  Launches,   ///< Only buffers and launches.
  Planned,    ///< Launches, with every buffer placed.
};

LogicalResult verifyContract(ModuleOp module, Contract contract);

} // namespace mlir::ssm
