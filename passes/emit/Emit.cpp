// Prints each kernel as a call of its template. The targets differ only in the templates' folder.

#include "passes/emit/Emit.h"

#include "dialect/core/Port.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/emit/Describe.h"
#include "passes/emit/StagePrinter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_EMIT
#include "SsmPasses.h.inc"

namespace {

std::string printParam(ParamOp param, Bindings &bindings) {
  SmallVector<std::string> members;
  if (param.getBuffer())
    members.push_back(
        bindings.pointer(param.getBuffer(), int64_t(param.getOffset()), param.getWritten()));
  for (int64_t number : param.getInts())
    members.push_back(bindings.integer(number));
  if (FloatAttr real = param.getRealAttr())
    members.push_back(bindings.real(real.getValueAsDouble()));
  std::string list = llvm::join(members, ", ");
  return param.getAggregate().empty() ? list : (param.getAggregate() + "{" + list + "}").str();
}

/// The call of a kernel's template in namespace `scope`, with the `first` arguments ahead of its
/// own. Its stages are declared to `out`, and named through `stages`.
std::string printCall(KernelOp kernel, const Twine &scope, SmallVector<std::string> first,
                      StringRef stages, Bindings &bindings, raw_ostream &out) {
  SmallVector<std::string> arguments = std::move(first);
  std::string steps;
  for (auto [number, argument] : llvm::enumerate(*kernel.getBody())) {
    if (auto stage = dyn_cast<StageOp>(argument)) {
      arguments.push_back(stages.str() + printStage(stage, bindings, out));
    } else if (auto param = dyn_cast<ParamOp>(argument); param && param != kernel.condition()) {
      arguments.push_back(printParam(param, bindings));
    } else if (auto inner = dyn_cast<KernelOp>(argument)) {
      std::string name = llvm::formatv("{0}{1}", inner.getAlgorithm(), number);
      auto cut = llvm::map_to_vector(inner.getCutAttr().asArrayRef(),
                                     [&](int64_t x) { return bindings.integer(x); });
      out << "namespace " << name << " {\n\n";
      steps += "    " +
               printCall(inner, scope + "::tiled", {"tile", "{" + llvm::join(cut, ", ") + "}"},
                         name + "::", bindings, out) +
               ";\n";
      out << "} // namespace " << name << "\n\n";
    }
  }
  if (!steps.empty())
    arguments.push_back("[=](const auto &tile) {\n" + steps + "  }");
  std::string parameters = llvm::join(kernel.getParameters().getAsValueRange<StringAttr>(), ", ");
  return (scope + "::" + kernel.getAlgorithm() +
          (parameters.empty() ? "" : "<" + parameters + ">") + "(\n      " +
          llvm::join(arguments, ",\n      ") + ")")
      .str();
}

/// The folder of kernels/ that holds a template.
StringRef familyOf(StringRef algorithm) {
  return llvm::StringSwitch<StringRef>(algorithm)
      .Case("map", "pointwise")
      .Case("transpose", "shape")
      .StartsWith("reduce_", "reduction")
      .Cases({"scatter", "short_scatter", "segment_sum", "argsort", "short_argsort"}, "index")
      .Cases({"gemm", "mma_gemm", "matmul"}, "product")
      .Case("exchange", "control")
      .Case("fft", "fourier")
      .Cases({"scan", "mlstm_stabiliser", "mlstm_states", "mlstm_read"}, "recurrence")
      .Cases({"long_conv", "library_conv", "tensor_conv"}, "conv")
      .Cases({"vandermonde", "vandermonde_adjoint", "cauchy", "diagonal_conv", "diagonal_corr"},
             "modal")
      .Case("search", "search")
      .Case("in_tiles", "tiled")
      .Default("unknown");
}

std::string printKernel(KernelOp kernel, ssmc::Target target, Bindings &bindings) {
  StringRef folder = target == ssmc::Target::Cuda ? "cuda" : "cpu";
  std::string code;
  llvm::raw_string_ostream out(code);
  out << llvm::formatv("#include \"{0}/{1}/{2}.h\"\n\n", familyOf(kernel.getAlgorithm()), folder,
                       kernel.getAlgorithm())
      << "namespace SSMC_NAMESPACE {\nnamespace {\n\nusing ssmc::Index;\n\n";
  std::string launch = "*launch", test;
  if (ParamOp condition = kernel.condition()) {
    std::string holds = printParam(condition, bindings);
    if (target == ssmc::Target::Cuda)
      launch = "launch->only_if(" + holds + ")";
    else
      test = "  if (!launch->measure && !*" + holds + ")\n    return nullptr;\n";
  }
  std::string call = printCall(kernel, "ssmc::" + folder, {launch}, "", bindings, out);
  out << "} // namespace\n\n"
      << "extern \"C\" __attribute__((visibility(\"default\"))) ssmc::Status\n"
      << "SSMC_KERNEL(const ssmc::Launch *launch) {\n"
      << "  void *const *buffers = launch->buffers;\n  const Index *ints = launch->ints;\n"
      << test << "  return " << call << ";\n}\n\n} // namespace SSMC_NAMESPACE\n";
  return code;
}

ssmc::Argument argumentOf(func::FuncOp function, BlockArgument buffer) {
  Port port = argumentPort(function, buffer.getArgNumber());
  static_assert(int(Role::Gradient) == int(ssmc::Argument::Role::Gradient));
  return {ssmc::Argument::Role(port.role),
          port.name,
          port.kind,
          dtypeName(elementOf(buffer)).str(),
          port.complex,
          {port.shape.begin(), port.shape.end()},
          {port.strides.begin(), port.strides.end()},
          port.feedsGradient};
}

template <class Op>
int64_t bytesReached(func::FuncOp function) {
  int64_t end = 0;
  for (Op buffer : function.getOps<Op>())
    end = std::max(end, buffer.getAtAttr().getInt() + bytesOf(buffer));
  return end;
}

class Emitter {
public:
  explicit Emitter(ssmc::Program &program) : program(program) {}

  ssmc::Entry entry(func::FuncOp function) {
    ssmc::Entry entry{.scratchBytes = bytesReached<AllocOp>(function)};
    program.tapeBytes = std::max(program.tapeBytes, bytesReached<TapeOp>(function));
    for (BlockArgument buffer : function.getArguments())
      entry.arguments.push_back(argumentOf(function, buffer));
    for (KernelOp kernel : function.getOps<KernelOp>())
      entry.launches.push_back(launch(kernel));
    return entry;
  }

private:
  /// Launches with the same source, as those of repeated layers have, share one kernel.
  ssmc::LaunchRecord launch(KernelOp kernel) {
    ssmc::LaunchRecord record = describeLaunch(kernel);
    Bindings bindings(record, scratch);
    std::string code = printKernel(kernel, program.target, bindings);
    auto [known, fresh] = kernels.try_emplace(code, program.kernels.size());
    record.kernel = known->second;
    if (fresh)
      program.kernels.push_back({kernelName(record) + "_" + std::to_string(record.kernel),
                                 kernelComment(kernel), std::move(code)});
    return record;
  }

  ssmc::Program &program;
  llvm::StringMap<int64_t> kernels;
  DenseMap<Value, int64_t> scratch;
};

void printLaunches(StringRef name, const ssmc::Entry &entry, const ssmc::Program &program) {
  llvm::outs() << "// " << name << ": " << entry.scratchBytes << " bytes of scratch\n";
  for (const ssmc::LaunchRecord &launch : entry.launches)
    llvm::outs() << llvm::formatv(
        "//   {0} ints [{1}] reals [{2}]\n", program.kernels[launch.kernel].name,
        llvm::iterator_range(launch.ints), llvm::iterator_range(launch.reals));
}

struct Emit : impl::EmitBase<Emit> {
  using EmitBase::EmitBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(verifyContract(module, Contract::Planned)))
      return signalPassFailure();
    if (!module.lookupSymbol<func::FuncOp>("forward")) {
      module.emitError("needs a function @forward");
      return signalPassFailure();
    }
    ssmc::Program program = emitProgram(module, target);
    for (const ssmc::KernelSource &kernel : program.kernels)
      llvm::outs() << "// kernel " << kernel.name << "\n" << kernel.comment << kernel.code << "\n";
    printLaunches("forward", program.forward, program);
    if (program.backward)
      printLaunches("backward", *program.backward, program);
    llvm::outs().flush();
    markAllAnalysesPreserved();
  }
};

} // namespace

ssmc::Program emitProgram(ModuleOp module, ssmc::Target target) {
  ssmc::Program program{target};
  Emitter emitter(program);
  program.forward = emitter.entry(module.lookupSymbol<func::FuncOp>("forward"));
  if (auto backward = module.lookupSymbol<func::FuncOp>("backward"))
    program.backward = emitter.entry(backward);
  if (auto checks = module->getAttrOfType<ArrayAttr>(checksAttribute))
    for (auto check : checks.getAsRange<DictionaryAttr>())
      program.checks.push_back({check.getAs<StringAttr>("message").str(), check.contains("guard")});
  return program;
}

} // namespace mlir::ssm
