// Finds the families' ops in plainer ones.

#include "passes/raise/Raise.h"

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

struct Raise : impl::RaiseBase<Raise> {
  LogicalResult run(ModuleOp module) override {
    raiseOps(module);
    return success();
  }
};

} // namespace

void raiseOps(ModuleOp module) {
  module.walk([&](LoopOp loop) {
    if (isBetterUnrolled(loop)) {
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
}

} // namespace mlir::ssm
