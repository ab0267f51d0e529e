#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::ssm {

void addValuePasses(OpPassManager &manager, bool raise, unsigned derivative) {
  manager.addPass(createFunctionalize());
  if (raise)
    manager.addPass(createRaise());
  if (derivative > 0)
    manager.addPass(createDerive({derivative}));
  manager.addPass(createDifferentiate());
}

void addAllPasses(OpPassManager &manager, ssmc::Target target, bool fuse, unsigned derivative) {
  addValuePasses(manager, /*raise=*/fuse, derivative);
  manager.addPass(createLowerComplex());
  manager.addPass(createFuse({target, fuse}));
  manager.addPass(createPlan());
}

} // namespace mlir::ssm
