#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/raise/Match.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_RAISE
#include "SsmPasses.h.inc"

namespace {

struct Raise : impl::RaiseBase<Raise> {
  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    simplify(getOperation()); // The patterns expect the canonical form.
    simplify(getOperation(), [](RewritePatternSet &patterns) {
      addLongConvPatterns(patterns);
      addVandermondePatterns(patterns);
    });
  }
};

} // namespace
} // namespace mlir::ssm
