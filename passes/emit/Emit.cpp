// Prints each launch as a translation unit that calls its template. The targets differ in the
// header and the namespace of the template, and in how a condition is tested.

#include "passes/emit/Emit.h"

#include "dialect/core/Port.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/emit/Describe.h"
#include "passes/emit/StagePrinter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_EMIT
#include "SsmPasses.h.inc"

namespace {

std::string printProblem(Launch launch, Bindings &bindings) {
  auto fields =
      llvm::map_to_vector(launch.shapeFields(), [&](int64_t x) { return bindings.integer(x); });
  return (launch.shapeType() + "{" + llvm::join(fields, ", ") + "}").str();
}

std::string printBuffer(BufferArgument argument, Bindings &bindings) {
  Value buffer = argument.getBuffer();
  std::string text = bindings.pointer(buffer, int64_t(argument.getOffset()), argument.getWritten());
  if (argument.cppTemplate().empty())
    return text;
  for (int64_t stride : argument.strides())
    text += ", " + bindings.integer(stride);
  return llvm::formatv("{0}<{1}{2}>{{{3}}", argument.cppTemplate(),
                       argument.getWritten() ? "" : "const ", cppName(elementOf(buffer)), text);
}

/// Returns the call of a launch's template in namespace `scope`, after the leading `arguments`.
/// The structs of its stages are printed to `out`, and the call names them with `stagePrefix`.
std::string printCall(Launch launch, const Twine &scope, SmallVector<std::string> arguments,
                      StringRef stagePrefix, Bindings &bindings, raw_ostream &out) {
  if (!launch.shapeType().empty())
    arguments.push_back(printProblem(launch, bindings));
  for (Attribute scalar : launch.scalars()) {
    auto real = dyn_cast<FloatAttr>(scalar);
    arguments.push_back(real ? bindings.real(real.getValueAsDouble())
                             : bindings.integer(cast<IntegerAttr>(scalar).getInt()));
  }
  std::string steps;
  for (auto [index, argument] : llvm::enumerate(launch.arguments())) {
    if (auto stage = dyn_cast<StageOp>(argument)) {
      arguments.push_back(stagePrefix.str() + printStage(stage, bindings, out));
    } else if (auto buffer = dyn_cast<BufferArgument>(argument)) {
      arguments.push_back(printBuffer(buffer, bindings));
    } else if (auto inner = dyn_cast<Launch>(argument)) {
      std::string name = llvm::formatv("{0}{1}", inner.kernel(), index + 1);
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
  std::string parameters = llvm::join(launch.templateArguments(), ", ");
  return (scope + "::" + launch.kernel() + (parameters.empty() ? "" : "<" + parameters + ">") +
          "(\n      " + llvm::join(arguments, ",\n      ") + ")")
      .str();
}

std::string printKernel(Launch kernel, ssmc::Target target, Bindings &bindings) {
  StringRef folder = target == ssmc::Target::Cuda ? "cuda" : "cpu";
  std::string code;
  llvm::raw_string_ostream out(code);
  out << llvm::formatv("#include \"{0}/{1}/{2}.h\"\n\n", kernel.family(), folder, kernel.kernel())
      << "namespace SSMC_NAMESPACE {\nnamespace {\n\nusing ssmc::Index;\n\n";
  std::string launch = "*launch", test;
  if (Value condition = kernel.getCondition()) {
    std::string holds = bindings.pointer(condition, int64_t(kernel.getConditionOffset()), false);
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
    for (Launch kernel : function.getOps<Launch>())
      entry.launches.push_back(launch(kernel));
    return entry;
  }

private:
  /// Launches with the same source, as those of repeated layers have, share one kernel.
  ssmc::LaunchRecord launch(Launch kernel) {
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
    ssmc::Program program = emitProgram(module, target.getValue());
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
      program.checks.push_back({check.getAs<StringAttr>("message").str(), check.contains("guard"),
                                check.contains("bounds")});
  return program;
}

} // namespace mlir::ssm
