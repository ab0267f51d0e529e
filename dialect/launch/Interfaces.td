// How an op that has its own kernel becomes a launch, and what passes may ask of any launch.
// Interfaces.h defines the C++ types that these methods use.

include "dialect/core/Base.td"

def KernelLowering : Ssm_Interface<"KernelLowering"> {
  let description = "An op that has its own kernel, and so is the anchor of a fusion group.";
  let methods = [
    InterfaceMethod<"What the kernel can fuse, and what it needs to find in memory.",
      "FusionRules", "fusionRules", (ins), "", "return {};">,
    InterfaceMethod<[{
        The loop orders, slowest axis first, in which the kernel runs at full speed over the
        group's axes. Each ends in a different axis. The first is the default.
      }], "::llvm::SmallVector<Axes>", "loopOrders",
      (ins "const Group &":$group, "::ssmc::Target":$target), "",
      "return {allAxes(rankOf($_op->getResult(0)))};">,
    InterfaceMethod<"Builds the launches that compute the op and the rest of its group.",
      "void", "lower", (ins "LaunchBuilder &":$launches, "const Group &":$group)>,
  ];
}

// The op's Lower.cpp defines `lower`, and the other methods that are listed.
class Lowered<list<string> methods = []> : Implements<KernelLowering, methods>;

def FusesProducers : Ssm_Interface<"FusesProducers"> {
  let description = "An op whose kernel also computes the ops that produce its operands.";
  let methods = [
    StaticInterfaceMethod<[{
        Gathers the ops of this kind in `body` into clusters, and rewrites as plainer ops those
        that fit in none. Without `fuse` it rewrites them all.
      }], "::std::vector<Cluster>", "formClusters",
      (ins "::mlir::Block &":$body, "::ssmc::Target":$target, "bool":$fuse)>,
  ];
}

def Launch : Ssm_Interface<"Launch"> {
  let description = "One call of a kernel template. `LaunchOp` in Base.td implements it.";
  let methods = [
    InterfaceMethod<"The folder of kernels/ that holds the template.",
      "::llvm::StringRef", "family">,
    InterfaceMethod<"", "::llvm::SmallVector<::std::string>", "templateArguments">,
    InterfaceMethod<"The C++ struct that holds the problem's sizes, or an empty name if none does.",
      "::llvm::StringRef", "shapeType">,
    InterfaceMethod<"", "::llvm::ArrayRef<Extent>", "shapeFields">,
    InterfaceMethod<"The integers and floats that follow that struct in the call.",
      "::llvm::SmallVector<::mlir::Attribute>", "scalars">,
    InterfaceMethod<"The template's float64 meaning, for tests. Each launch op defines it.",
      "void", "simulate", (ins "SimulatedLaunch &":$run)>,
    InterfaceMethod<"", "::mlir::Value", "getCondition">,
    InterfaceMethod<"", "Extent", "getConditionOffset">,
    InterfaceMethod<"", "::std::optional<Cut>", "getCut">,
    InterfaceMethod<"", "void", "setCut", (ins "::std::optional<Cut>":$cut)>,
  ];
  let extraClassDeclaration = [{
    /// The name of the template, such as "gemm".
    StringRef kernel() { return getOperation()->getName().getStringRef().rsplit('.').second; }
    Block &arguments() { return getOperation()->getRegion(0).front(); }
  }];
}

def CarriesState : Ssm_Interface<"CarriesState"> {
  let description = [{
    A launch over (batch, channel, time) that can run on one tile of time after another, carrying
    a state between them. Its first stage gives parameters, which do not change with time.
  }];
  let methods = [
    InterfaceMethod<"The sizes of its sequences, or null if this launch cannot run in tiles.",
      "::std::optional<TileShape>", "sequences">,
  ];
}

def RunsSteps : Ssm_Interface<"RunsSteps"> {
  let description = "A launch that runs the launches in its body once for each step.";
  let methods = [InterfaceMethod<"", "Extent", "getSteps">];
}

def BufferArgument : Ssm_Interface<"BufferArgument"> {
  let description = "Memory that a kernel template reads or writes itself, not through a stage.";
  let methods = [
    InterfaceMethod<"The C++ class template of the argument, or an empty name for a plain pointer.",
      "::llvm::StringRef", "cppTemplate">,
    InterfaceMethod<"", "::mlir::Value", "getBuffer">,
    InterfaceMethod<"", "Extent", "getOffset">,
    InterfaceMethod<"", "::llvm::ArrayRef<Extent>", "strides">,
    InterfaceMethod<"", "bool", "getWritten">,
  ];
}
