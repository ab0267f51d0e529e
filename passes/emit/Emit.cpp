// Prints each launch as a translation unit that calls its template. The targets differ in the
// header and the namespace of the template, and in how a condition is tested.

#include "dialect/launch/Stage.h"
#include "passes/Passes.h"
#include "passes/emit/Bindings.h"
#include "passes/emit/Describe.h"
#include "passes/emit/Formulas.h"
#include "passes/stream/Preparing.h"
#include "passes/stream/Stream.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

namespace mlir::ssm {

#define GEN_PASS_DEF_EMIT
#include "SsmPasses.h.inc"

namespace {

std::string printFields(ArrayRef<Extent> fields, Bindings &bindings) {
  auto texts = llvm::map_to_vector(fields, [&](Extent x) { return bindings.integer(x); });
  return "{" + llvm::join(texts, ", ") + "}";
}

std::string printBuffer(BufferArgument argument, Bindings &bindings) {
  Value buffer = argument.getBuffer();
  std::string text = bindings.pointer(buffer, argument.getOffset(), argument.getWritten());
  if (argument.cppTemplate().empty())
    return text;
  for (Extent stride : argument.strides())
    text += ", " + bindings.integer(stride);
  return llvm::formatv("{0}<{1}{2}>{{{3}}", argument.cppTemplate(),
                       argument.getWritten() ? "" : "const ", cppName(elementOf(buffer)), text);
}

/// Returns the call of a launch's template in namespace `scope`, after the leading `arguments`.
/// The structs of its stages are printed to `out`, and the call names them with `stagePrefix`.
std::string printCall(Launch launch, const Twine &scope, SmallVector<std::string> arguments,
                      StringRef stagePrefix, Bindings &bindings, raw_ostream &out) {
  if (!launch.shapeType().empty())
    arguments.push_back(launch.shapeType().str() + printFields(launch.shapeFields(), bindings));
  for (Attribute scalar : launch.scalars()) {
    auto real = dyn_cast<FloatAttr>(scalar);
    arguments.push_back(real ? bindings.real(real.getValueAsDouble())
                             : bindings.integer(cast<IntegerAttr>(scalar).getInt()));
  }
  std::string steps;
  auto loop = dyn_cast<RunsSteps>(*launch);
  for (auto [index, argument] : llvm::enumerate(launch.arguments())) {
    if (auto stage = dyn_cast<StageOp>(argument)) {
      arguments.push_back(stagePrefix.str() + printStage(stage, bindings, out));
    } else if (auto buffer = dyn_cast<BufferArgument>(argument)) {
      arguments.push_back(printBuffer(buffer, bindings));
    } else if (auto inner = dyn_cast<Launch>(argument)) {
      std::string name = llvm::formatv("{0}{1}", inner.kernel(), index + 1);
      std::string prefix = (stagePrefix + name + "::").str();
      out << "namespace " << name << " {\n\n";
      if (std::optional<Cut> own = inner.getCut(); !own) {
        steps += "    if (const ssmc::Status failure = " +
                 printCall(inner, scope, {"each"}, prefix, bindings, out) +
                 ")\n      return failure;\n";
      } else {
        std::string cut = printFields({own->batch, own->time, own->perStep}, bindings);
        steps += "    " +
                 printCall(inner, scope + "::tiled", {"tile", cut}, prefix, bindings, out) + ";\n";
      }
      out << "} // namespace " << name << "\n\n";
    }
  }
  if (isa<LoopLaunch>(*launch))
    arguments.push_back("[=](const ssmc::Launch &each, Index " + stepName(loop) +
                        ") -> ssmc::Status {\n" + steps + "    return nullptr;\n  }");
  else if (!steps.empty())
    arguments.push_back("[=](const auto &tile" + (loop ? ", Index " + stepName(loop) : "") +
                        ") {\n" + steps + "  }");
  std::string parameters = llvm::join(launch.templateArguments(), ", ");
  return (scope + "::" + launch.kernel() + (parameters.empty() ? "" : "<" + parameters + ">") +
          "(\n      " + llvm::join(arguments, ",\n      ") + ")")
      .str();
}

std::string printKernel(Launch kernel, ssmc::Target target, Bindings &bindings) {
  StringRef folder = target == ssmc::Target::Cuda ? "cuda" : "cpu";
  std::string code;
  llvm::raw_string_ostream out(code);
  std::set<std::string> headers;
  kernel.walk([&](Launch each) {
    if (!each.getCut()) // The launch around it has its own form of each template.
      headers.insert(llvm::formatv("{0}/{1}/{2}.h", each.family(), folder, each.kernel()));
  });
  for (const std::string &header : headers)
    out << "#include \"" << header << "\"\n";
  out << "\nnamespace SSMC_NAMESPACE {\nnamespace {\n\nusing ssmc::Index;\n\n";
  std::string launch = "*launch", test;
  if (Value condition = kernel.getCondition()) {
    std::string holds = bindings.pointer(condition, kernel.getConditionOffset(), false);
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

ssmc::Argument argumentOf(BlockArgument buffer) {
  Port port = argumentPort(buffer);
  static_assert(int(Role::Gradient) == int(ssmc::Argument::Role::Gradient));
  return {ssmc::Argument::Role(port.role),
          port.name,
          port.kind,
          dtypeName(elementOf(buffer)).str(),
          port.complex,
          sized(port.shape),
          sized(port.strides),
          port.feedsGradient};
}

void printLaunches(StringRef name, const ssmc::Entry &entry, const ssmc::Program &program) {
  llvm::outs() << "// " << name << ": " << entry.scratchBytes.value << " bytes of scratch\n";
  const auto value = [](auto number) { return number.value; };
  for (const ssmc::LaunchRecord &launch : entry.launches)
    llvm::outs() << llvm::formatv(
        "//   {0} ints [{1}] reals [{2}]\n", program.kernels[launch.kernel].name,
        llvm::map_range(launch.ints, value), llvm::map_range(launch.reals, value));
}

struct Emit : impl::EmitBase<Emit> {
  using EmitBase::EmitBase;

  LogicalResult run(ModuleOp module) override {
    if (!module.lookupSymbol<func::FuncOp>("forward"))
      return module.emitError("needs a function @forward");
    ssmc::Program program = emitProgram(module, target.getValue());
    for (const ssmc::KernelSource &kernel : program.kernels)
      llvm::outs() << "// kernel " << kernel.name << "\n" << kernel.comment << kernel.code << "\n";
    printLaunches("forward", program.forward, program);
    if (program.backward)
      printLaunches("backward", *program.backward, program);
    llvm::outs().flush();
    markAllAnalysesPreserved();
    return success();
  }
};

} // namespace

ssmc::Program emitProgram(ModuleOp module, ssmc::Target target) {
  ssmc::Program program{target};
  llvm::StringMap<int64_t> kernels;
  DenseMap<Value, int64_t> scratch;
  Extent tapeBytes = 0;
  auto entryOf = [&](func::FuncOp function) {
    ssmc::Entry entry{.scratchBytes = sized(bytesReached<AllocOp>(function))};
    entry.preparing = countPreparingLaunches(function);
    tapeBytes = larger(tapeBytes, bytesReached<TapeOp>(function));
    llvm::transform(function.getArguments(), std::back_inserter(entry.arguments), argumentOf);
    for (Launch kernel : function.getOps<Launch>()) {
      ssmc::LaunchRecord &record = entry.launches.emplace_back(describeLaunch(kernel));
      Bindings bindings(record, scratch);
      std::string code = printKernel(kernel, target, bindings);
      // Launches with the same source, as those of repeated layers have, share one kernel.
      auto [known, fresh] = kernels.try_emplace(code, program.kernels.size());
      record.kernel = known->second;
      if (fresh)
        program.kernels.push_back({kernelName(record) + "_" + std::to_string(record.kernel),
                                   kernelComment(kernel), std::move(code)});
    }
    return entry;
  };
  program.forward = entryOf(module.lookupSymbol<func::FuncOp>("forward"));
  if (auto backward = module.lookupSymbol<func::FuncOp>("backward"))
    program.backward = entryOf(backward);
  program.tapeBytes = sized(tapeBytes);
  program.stream = streamFormOf(module);
  if (auto checks = module->getAttrOfType<ArrayAttr>(checksAttribute))
    for (auto check : checks.getAsRange<DictionaryAttr>())
      program.checks.push_back({check.getAs<StringAttr>("message").str(), check.contains("guard"),
                                check.contains("bounds")});
  return program;
}

} // namespace mlir::ssm
