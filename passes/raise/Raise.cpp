#include "dialect/ops/Match.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_RAISE
#include "SsmPasses.h.inc"

namespace {

template <class Op>
LogicalResult raiseSum(Op op, PatternRewriter &rewriter) {
  std::optional<SumOfProducts> sum = SumOfProducts::of(op);
  if (!sum)
    return rewriter.notifyMatchFailure(op, "not a full-precision sum over one axis");
  return success(succeeded(raiseVandermonde(*sum, rewriter)) ||
                 succeeded(raiseCauchy(*sum, rewriter)));
}

struct Raise : impl::RaiseBase<Raise> {
  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    simplify(getOperation()); // The patterns expect the canonical form.
    getOperation().walk(raiseExtremes);
    simplify(getOperation(), [](RewritePatternSet &patterns) {
      addLongConvPatterns(patterns);
      patterns.add(raiseSum<SumOp>).add(raiseSum<ContractOp>);
      patterns.add(raiseOneHotProduct).add(raiseOneHotCount).add(reshapeIndexInstead);
      patterns.add(divideAfterProduct);
    });
  }
};

} // namespace
} // namespace mlir::ssm
