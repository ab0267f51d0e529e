// Finds the families' ops in plainer ones.

#include "dialect/ops/loop/Loop.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_RAISE
#include "SsmPasses.h.inc"

namespace {

/// A short loop with no sequences repeats a layer. That, and an op with a kernel of a later family,
/// gain more from patterns and fusion across steps than from being a loop.
bool isBetterUnrolled(LoopOp loop) {
  constexpr int64_t fewSteps = 32;
  auto isSpecial = [](Operation &op) {
    return isa<Composite, KernelLowering>(op) &&
           !isa<ContractOp, CumulativeOp, ScatterOp, ArgsortOp, LoopOp>(op);
  };
  return numberOrMost(loop.length()) <= fewSteps &&
         (loop.getSequences().empty() || llvm::any_of(*loop.getBody(), isSpecial));
}

/// Whether the steps may be those of an argument's time axis, which the carried values then lack.
bool mayRunOverTime(LoopOp loop) {
  auto function = loop->getParentOfType<func::FuncOp>();
  auto axesOfSteps = [&](Value x) { return llvm::count(shapeOf(x), loop.length()); };
  return llvm::any_of(function.getArguments(), [&](BlockArgument x) {
    auto lacksOne = [&](Value state) { return axesOfSteps(state) < axesOfSteps(x); };
    return argumentPort(x).kind == "input" && axesOfSteps(x) > 0 &&
           llvm::all_of(loop.getInitial(), lacksOne);
  });
}

struct Raise : impl::RaiseBase<Raise> {
  using RaiseBase::RaiseBase;

  LogicalResult run(ModuleOp module) override {
    module.walk([&](LoopOp loop) {
      constexpr int64_t mostSteps = 1024;
      if (isBetterUnrolled(loop) ||
          (streaming && loop.length() <= mostSteps && !mayRunOverTime(loop))) {
        report(loop, "is short, and is unrolled");
        unroll(loop);
      }
    });
    simplify(module); // The patterns expect the canonical form.
    for (const Family *family : llvm::reverse(families()))
      if (family->raiseFunction)
        module.walk(family->raiseFunction);
    simplify(module, [](RewritePatternSet &patterns) {
      for (const Family *family : llvm::reverse(families()))
        if (family->addRaisingPatterns)
          family->addRaisingPatterns(patterns);
    });
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
