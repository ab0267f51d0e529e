include "mlir/Pass/PassBase.td"

// A pass checks that it is given the Contract `takes`, and that it leaves the one that it `gives`.
class Ssm_Pass<string name, string takes, string gives = "Any"> : Pass<name, "::mlir::ModuleOp"> {
  let baseClass = "ContractPass<Contract::" # takes # ", Contract::" # gives # ">";
  let dependentDialects = ["::mlir::ssm::SsmDialect", "::mlir::func::FuncDialect"];
  Option targetOption = Option<"target", "target", "::ssmc::Target::Kind", "::ssmc::Target::Cpu",
    "What the kernels run on", [{::llvm::cl::values(
      clEnumValN(::ssmc::Target::Cpu, "cpu", "The CPU"),
      clEnumValN(::ssmc::Target::Cuda, "cuda", "An NVIDIA GPU"))}]>;
  Option smOption = Option<"sm", "sm", "unsigned", "80",
    "The architecture of the GPU, as in sm_80">;
}
