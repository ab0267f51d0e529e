#include "passes/Simplify.h"

#include "dialect/Ops.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::ssm {

void eraseGradientPaths(Operation *root) {
  root->walk([](Operation *op) {
    if (isa<DetachOp, GraftOp, CustomOp>(op)) {
      op->replaceAllUsesWith(op->getOperands().take_front(op->getNumResults()));
      op->erase();
    }
  });
}

void eraseUnused(func::FuncOp function, bool keepsExchanges) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (op.getNumResults() > 0 && op.use_empty() && !(keepsExchanges && isa<ExchangeOp>(op)))
      op.erase();
}

void simplify(Operation *root, function_ref<void(RewritePatternSet &)> addPatterns) {
  MLIRContext *context = root->getContext();
  RewritePatternSet patterns(context);
  context->getLoadedDialect<SsmDialect>()->getCanonicalizationPatterns(patterns);
  if (addPatterns)
    addPatterns(patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  auto config = GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
      GreedySimplifyRegionLevel::Disabled);
  int64_t ops = 0;
  root->walk([&](Operation *) { ++ops; });
  config.setMaxNumRewrites(1000 + 20 * ops);

  // Merging equal values lets patterns see that two operands are one.
  IRRewriter rewriter(context);
  for (bool merged = true; merged;) {
    if (failed(applyPatternsGreedily(root, frozen, config))) {
      // Every step was valid, so this costs speed and not correctness.
      emitWarning(root->getLoc(), "simplification did not converge");
      return;
    }
    DominanceInfo dominance;
    merged = false;
    eliminateCommonSubExpressions(rewriter, dominance, root, &merged);
  }
}

} // namespace mlir::ssm
