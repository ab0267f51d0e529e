
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_RAISE
#include "SsmPasses.h.inc"

namespace {

struct Raise : impl::RaiseBase<Raise> {
  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    simplify(getOperation()); // The patterns expect the canonical form.
    for (const Family *family : llvm::reverse(families()))
      if (family->raiseFunction)
        getOperation().walk(family->raiseFunction);
    simplify(getOperation(), [](RewritePatternSet &patterns) {
      for (const Family *family : llvm::reverse(families()))
        if (family->addRaisingPatterns)
          family->addRaisingPatterns(patterns);
    });
  }
};

} // namespace
} // namespace mlir::ssm
