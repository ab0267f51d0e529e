#include "tools/driver/Compiler.h"

#include "dialect/core/Interpreter.h"
#include "frontend/import/Import.h"
#include "passes/Passes.h"
#include "runtime/core/Failure.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::ssm;

namespace ssmc {
namespace {

// Ports and arguments number their roles alike, and Role::Saved comes last.
static_assert(int(Role::Gradient) == int(Argument::Role::Gradient));

void requireNoGradients(func::FuncOp function) {
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    Port port = argumentPort(function, index);
    port.requiresGrad = false;
    setArgumentPort(function, index, port);
  }
}

/// One graph after a pipeline, and what was said about it.
class Compilation {
public:
  Compilation(const std::string &path, const CompileOptions &options,
              function_ref<void(OpPassManager &, const CompileOptions &)> addPasses)
      : context(MLIRContext::Threading::DISABLED),
        handler(&context, [this](Diagnostic &diagnostic) { record(diagnostic); }) {
    context.printOpOnDiagnostic(false);
    module = importer::importGraph(context, path);
    require(success(bool(module)));
    if (!options.backward && options.derivative == 0)
      requireNoGradients(function("forward"));
    PassManager manager(&context);
    addPasses(manager, options);
    require(manager.run(*module));
  }

  /// Null for a backward that the graph does not need.
  func::FuncOp function(StringRef name) { return module->lookupSymbol<func::FuncOp>(name); }

  void require(LogicalResult result) const {
    if (failed(result))
      throw Failure(firstError);
  }

private:
  void record(Diagnostic &diagnostic) {
    Origin origin = Origin::of(diagnostic.getLocation());
    std::string message = diagnostic.str();
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error && firstError.empty()) {
      firstError = origin.place() + ": error: " + message;
      if (!origin.text.empty())
        firstError += "\n    " + origin.text.str();
      for (Diagnostic &note : diagnostic.getNotes())
        firstError += "\nnote: " + note.str();
    }
    if (StringRef rest = message; rest.consume_front(raisedRemark))
      if (std::string line = origin.place() + ": " + rest.str(); !llvm::is_contained(raised, line))
        raised.push_back(line);
  }

  MLIRContext context;
  ScopedDiagnosticHandler handler;
  std::string firstError;

public:
  std::vector<std::string> raised;
  OwningOpRef<ModuleOp> module;
};

/// Interprets `function` on the values of its argument ports, and adds those of its results.
LogicalResult call(func::FuncOp function, PortValues &values, Rounding rounding) {
  for (BlockArgument argument : function.getArguments()) {
    Port port = argumentPort(argument);
    // Compiled code takes no cotangent for a result that it has found to be constant.
    bool cotangent = port.role == Role::OutputCotangent || port.role == Role::UpdateCotangent;
    auto given =
        values.try_emplace({port.role, port.name}, cotangent ? countOf(argument) : 0).first;
    if (int64_t(given->second.size()) != countOf(argument))
      return function.emitError("the interpreter needs ")
             << countOf(argument) << " elements for '" << port.name << "', but was given "
             << given->second.size();
  }
  return interpret(function, values, rounding == Rounding::EveryOp);
}

} // namespace

Program compileGraph(const std::string &path, const CompileOptions &options) {
  Compilation compilation(path, options, addAllPasses);
  Program program = emitProgram(*compilation.module, options.target);
  if (!options.backward)
    program.backward.reset();
  program.raised = compilation.raised;
  return program;
}

NamedElements interpretGraph(const std::string &path, const CompileOptions &options,
                             const NamedElements &given, Rounding rounding) {
  Compilation compilation(path, options, addReferencePasses);
  PortValues values;
  for (const auto &[key, elements] : given)
    values[{Role(key.first), key.second}].assign(elements.begin(), elements.end());
  compilation.require(call(compilation.function("forward"), values, rounding));
  if (auto backward = compilation.function("backward"); backward && options.backward)
    compilation.require(call(backward, values, rounding));

  NamedElements results;
  for (const auto &[port, elements] : values)
    if (isResult(port.first))
      llvm::append_range(results[{Argument::Role(port.first), port.second}],
                         llvm::map_range(elements, [](Scalar number) { return number.real(); }));
  return results;
}

GraphSizes graphSizes(const std::string &) { return {}; }

std::vector<Hazard> graphHazards(const std::string &path) { return importer::readHazards(path); }

std::vector<std::string> supportedOps() { return importer::importableOps(); }

} // namespace ssmc
