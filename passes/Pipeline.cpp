#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::ssm {

void addValuePasses(OpPassManager &manager, bool raise) {
  manager.addPass(createFunctionalize());
  if (raise)
    manager.addPass(createRaise());
  manager.addPass(createDifferentiate());
}

void addAllPasses(OpPassManager &manager, ssmc::Target target, bool fuse) {
  addValuePasses(manager, /*raise=*/fuse);
  manager.addPass(createLowerComplex());
  manager.addPass(createFuse({target, fuse}));
  manager.addPass(createPlan());
}

} // namespace mlir::ssm
