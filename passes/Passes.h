// The passes of the compiler, one folder each. Pipeline.cpp puts them in order.
#pragma once

#include "dialect/Ops.h"
#include "passes/CompileOptions.h"
#include "passes/Contracts.h"

namespace mlir::ssm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "SsmPasses.h.inc"

/// From imported IR to forward and backward as functions on values, as the interpreter runs them.
/// With a `derivative` above zero, they are those of that derivative of the model (Derive.cpp).
void addReferencePasses(OpPassManager &manager, const ssmc::CompileOptions &options);

/// From functions on real values to launches: the group, layout and lower-launches passes.
void addFusionPasses(OpPassManager &manager, const ssmc::CompileOptions &options);

/// The choose pass, with the results of trials. Unless `problems` is null, it lists there the ops
/// that trials could decide.
std::unique_ptr<Pass> createChoose(ChooseOptions options, const ssmc::Tuning &tuning,
                                   std::vector<ssmc::Problem> *problems);

/// From imported IR to planned launches, ready to emit. `problems` is as above.
void addAllPasses(OpPassManager &manager, const ssmc::CompileOptions &options,
                  std::vector<ssmc::Problem> *problems = nullptr);

/// The sources and launches of a planned module's @forward and, if it has one, @backward.
ssmc::Program emitProgram(ModuleOp module, ssmc::Target target);

} // namespace mlir::ssm
