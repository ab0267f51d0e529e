#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::ssm {
namespace {

void addDerivatives(OpPassManager &manager, const ssmc::CompileOptions &options) {
  if (options.derivative > 0)
    manager.addPass(createDerive({options.derivative, options.repeatChecks}));
  manager.addPass(createDifferentiate());
}

} // namespace

void addReferencePasses(OpPassManager &manager, const ssmc::CompileOptions &options) {
  manager.addPass(createFunctionalize());
  addDerivatives(manager, options);
}

void addAllPasses(OpPassManager &manager, const ssmc::CompileOptions &options) {
  manager.addPass(createFunctionalize());
  if (options.fuse || options.stream > 0)
    manager.addPass(createRaise());
  if (options.stream > 0)
    manager.addPass(createStream({options.stream}));
  manager.addPass(createChoose({options.target, options.convolution,
                                !options.fuse || options.derivative > 0, options.plainKernels}));
  addDerivatives(manager, options);
  manager.addPass(createLowerComplex());
  manager.addPass(
      createFuse({options.target, options.fuse, options.plainKernels, options.fusedProducts}));
  // A stream's blocks are tiles already.
  if (options.target == ssmc::Target::Cpu && options.stream == 0)
    manager.addPass(createTile());
  manager.addPass(createPlan());
}

} // namespace mlir::ssm
