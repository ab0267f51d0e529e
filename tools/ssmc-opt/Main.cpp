// Runs any of the compiler's passes on textual IR.

#include "passes/Passes.h"
#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  using namespace mlir;
  registerCanonicalizerPass();
  registerCSEPass();
  ssm::registerSsmPasses();
  ssm::registerImportPass();
  ssm::registerInterpretPass();
  ssm::registerGradientsPass();
  ssm::registerLaunchesPass();
  DialectRegistry registry;
  registry.insert<ssm::SsmDialect, func::FuncDialect>();
  return asMainReturnCode(MlirOptMain(argc, argv, "Runs ssmc's passes on MLIR text\n", registry));
}
