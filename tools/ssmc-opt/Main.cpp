// Runs any of the compiler's passes on textual IR.

#include "tools/ssmc-opt/ToolPasses.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

namespace {

struct FuseOptions : mlir::PassPipelineOptions<FuseOptions> {
  Option<ssmc::Target::Kind> target{
      *this, "target", llvm::cl::desc("What the kernels run on"), llvm::cl::init(ssmc::Target::Cpu),
      llvm::cl::values(clEnumValN(ssmc::Target::Cpu, "cpu", "The CPU"),
                       clEnumValN(ssmc::Target::Cuda, "cuda", "An NVIDIA GPU"))};
  Option<bool> join{*this, "join", llvm::cl::desc("If false, each op is a launch of its own"),
                    llvm::cl::init(true)};
  Option<bool> plainKernels{*this, "plain-kernels", llvm::cl::desc("Compile for sm_75, not sm_80")};
  Option<bool> fusedProducts{*this, "fused-products",
                             llvm::cl::desc("Prefer our own half-precision product to cuBLASLt's")};
};

void addFuse(mlir::OpPassManager &manager, const FuseOptions &options) {
  mlir::ssm::addFusionPasses(manager, {.target = {options.target, options.plainKernels ? 75U : 80U},
                                       .fuse = options.join,
                                       .fusedProducts = options.fusedProducts});
}

} // namespace

int main(int argc, char **argv) {
  using namespace mlir;
  registerCanonicalizerPass();
  registerCSEPass();
  ssm::registerSsmPasses();
  PassPipelineRegistration<FuseOptions>(
      "ssm-fuse", "Run ssm-group, ssm-layout and ssm-lower-launches", addFuse);
  ssm::registerToolPasses();
  DialectRegistry registry;
  registry.insert<ssm::SsmDialect, func::FuncDialect>();
  return asMainReturnCode(MlirOptMain(argc, argv, "Runs ssmc's passes on MLIR text\n", registry));
}
