// The forms that the IR takes between passes. Passes.td says which each pass takes and gives.
#pragma once

#include "dialect/core/SymbolicSizes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::ssm {

enum class Contract {
  Any,
  Functional, ///< Only ssm's ops on values, in regions too; no mutation.
  Real,       ///< Functional, with no complex type.
  Scheduled,  ///< Real, and each function has groups and layouts.
  Launches,   ///< Only buffers and launches.
  Planned,    ///< Launches, with every buffer placed.
};

LogicalResult verifyContract(ModuleOp module, Contract contract);

template <Contract Takes, Contract Gives>
struct ContractPass : OperationPass<ModuleOp> {
  using OperationPass::OperationPass;

  virtual LogicalResult run(ModuleOp module) = 0;
  void runOnOperation() final {
    ModuleOp module = getOperation();
    try {
      if (failed(verifyContract(module, Takes)) || failed(run(module)) ||
          failed(verifyContract(module, Gives)))
        signalPassFailure();
    } catch (ExtentsMerged &merged) {
      merged.cause = "the pass " + getArgument().str();
      throw;
    }
  }
};

} // namespace mlir::ssm
