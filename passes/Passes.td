include "mlir/Pass/PassBase.td"

class Ssm_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::ssm::SsmDialect"];
  Option targetOption = Option<"target", "target", "::ssmc::Target::Kind", "::ssmc::Target::Cpu",
    "What the kernels run on", [{::llvm::cl::values(
      clEnumValN(::ssmc::Target::Cpu, "cpu", "The CPU"),
      clEnumValN(::ssmc::Target::Cuda, "cuda", "An NVIDIA GPU"))}]>;
  Option smOption = Option<"sm", "sm", "unsigned", "80",
    "The architecture of the GPU, as in sm_80">;
}

def Functionalize : Ssm_Pass<"ssm-functionalize"> {
  let summary = "Turn writes through views and aliases into values; state becomes a result";
}

def Raise : Ssm_Pass<"ssm-raise"> {
  let summary = "Find long convolutions, and Vandermonde and Cauchy sums";
}

def Stream : Ssm_Pass<"ssm-stream"> {
  let summary = "Make a causal model of diagonal SSMs take one block of time, and carry state";
  let options = [Option<"block", "block", "int64_t", "1", "The steps in a block">];
}

def Choose : Ssm_Pass<"ssm-choose"> {
  let summary = "Give each op that has several algorithms the one with the least estimated cost";
  let options = [targetOption,
                 Option<"preferred", "prefer", "std::string", "",
                        "An algorithm to take wherever it applies: fft, tensor-fft or chunked">,
                 Option<"decompose", "decompose", "bool", "false",
                        "Write each composite op in plain ops, which have higher derivatives">,
                 smOption];
}

def Derive : Ssm_Pass<"ssm-derive"> {
  let summary = "Make each function give its gradients, so that they can be differentiated again";
  let options = [
    Option<"times", "times", "unsigned", "1", "How often to do so">,
    Option<"repeatChecks", "repeat-checks", "bool", "true", "Keep the function's own checks">
  ];
}

def Differentiate : Ssm_Pass<"ssm-differentiate"> {
  let summary = "Add @backward, and choose what @forward saves for it";
}

def LowerComplex : Ssm_Pass<"ssm-lower-complex"> {
  let summary = "Replace complex values by pairs of real ones";
}

def GroupPass : Ssm_Pass<"ssm-group"> {
  let summary = "Decide which values each launch computes; @backward waits for @forward's layouts";
  let options = [targetOption, smOption,
                 Option<"join", "join", "bool", "true", "If false, each op has its own launch">];
}

def LayoutPass : Ssm_Pass<"ssm-layout"> {
  let summary = "Choose each group's loop order, and the strides of the values that it stores";
  let options = [targetOption, smOption];
}

def LowerLaunches : Ssm_Pass<"ssm-lower-launches"> {
  let summary = "Replace values by buffers, and groups by launches";
  let options = [targetOption, smOption,
                 Option<"fusedProducts", "fused-products", "bool", "false",
                        "Prefer our own half-precision product to cuBLASLt's">];
}

def Tile : Ssm_Pass<"ssm-tile"> {
  let summary = "Make each diagonal SSM and the launches around it run tile by tile, on the CPU";
}

def Plan : Ssm_Pass<"ssm-plan"> {
  let summary = "Give each buffer its place in the scratch arena or on the tape";
}

def Emit : Ssm_Pass<"ssm-emit"> {
  let summary = "Print the kernels' source and the launches";
  let options = [targetOption];
}
