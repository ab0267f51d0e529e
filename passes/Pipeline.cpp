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

void addFusionPasses(OpPassManager &manager, const ssmc::CompileOptions &options) {
  auto [kind, sm, isHopper] = options.target;
  manager.addPass(createOutlineLoops());
  // The first round schedules forward, which chooses the layouts of the values saved for backward.
  for (int round = 0; round < 2; ++round) {
    manager.addPass(createGroupPass({kind, sm, options.fuse}));
    manager.addPass(createLayoutPass({kind, sm}));
  }
  manager.addPass(createLowerLaunches({kind, sm, options.fusedProducts}));
}

void addAllPasses(OpPassManager &manager, const ssmc::CompileOptions &options,
                  std::vector<ssmc::Problem> *problems) {
  manager.addPass(createFunctionalize());
  if (options.fuse || options.stream > 0)
    manager.addPass(createRaise());
  if (options.stream > 0)
    manager.addPass(createStream({options.stream, options.hops}));
  manager.addPass(
      createChoose({options.target.kind, options.algorithm, !options.fuse || options.derivative > 0,
                    options.target.sm, options.target.isHopper},
                   options.tuning, problems));
  addDerivatives(manager, options);
  manager.addPass(createLowerComplex({options.target.kind}));
  addFusionPasses(manager, options);
  // A stream already works on short blocks of time, so tiling would gain nothing.
  if (options.target == ssmc::Target::Cpu && options.stream == 0)
    manager.addPass(createTile());
  manager.addPass(createPlan());
}

} // namespace mlir::ssm
