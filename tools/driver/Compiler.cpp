#include "tools/driver/Compiler.h"

#include "dialect/core/Interpreter.h"
#include "dialect/core/Origin.h"
#include "dialect/core/Port.h"
#include "frontend/import/Hazards.h"
#include "frontend/import/Import.h"
#include "passes/Passes.h"
#include "passes/emit/Emit.h"

#include "mlir/Pass/PassManager.h"

#include <map>

using namespace mlir;
using namespace mlir::ssm;

namespace ssmc {
namespace {

// Ports and arguments number their roles alike, and Role::Saved comes last.
static_assert(int(Role::Gradient) == int(Argument::Role::Gradient));

/// One graph on its way through the compiler, and what was said about it.
class Compilation {
public:
  explicit Compilation(const std::string &path)
      : context(MLIRContext::Threading::DISABLED),
        handler(&context, [this](Diagnostic &diagnostic) { record(diagnostic); }) {
    context.printOpOnDiagnostic(false);
    module = importer::importGraph(context, path);
  }

  LogicalResult run(function_ref<void(OpPassManager &)> addPasses) {
    PassManager manager(&context);
    addPasses(manager);
    return manager.run(*module);
  }

  /// Null for a backward that the graph does not need.
  func::FuncOp function(StringRef name) { return module->lookupSymbol<func::FuncOp>(name); }
  llvm::Error error() const { return llvm::createStringError(firstError); }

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

void requireNoGradients(func::FuncOp function) {
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    Port port = argumentPort(function, index);
    port.requiresGrad = false;
    setArgumentPort(function, index, port);
  }
}

using PortValues = std::map<std::pair<Role, std::string>, Elements>;

/// Interprets `function` on the values of its argument ports, and adds those of its results.
LogicalResult call(func::FuncOp function, PortValues &values, Rounding rounding) {
  SmallVector<Elements> arguments;
  for (BlockArgument argument : function.getArguments()) {
    Port port = argumentPort(function, argument.getArgNumber());
    // Compiled code takes no cotangent for a result that it has found to be constant.
    bool cotangent = port.role == Role::OutputCotangent || port.role == Role::UpdateCotangent;
    arguments.push_back(
        values.try_emplace({port.role, port.name}, cotangent ? countOf(argument) : 0)
            .first->second);
    if (int64_t(arguments.back().size()) != countOf(argument))
      return function.emitError("the interpreter needs ")
             << countOf(argument) << " elements for '" << port.name << "', but was given "
             << arguments.back().size();
  }
  auto results = interpret(function, arguments, rounding == Rounding::EveryOp);
  if (failed(results))
    return failure();
  for (auto [index, elements] : llvm::enumerate(*results)) {
    Port port = resultPort(function, index);
    values[{port.role, port.name}] = std::move(elements);
  }
  return success();
}

} // namespace

llvm::Expected<Program> compileGraph(const std::string &path, const CompileOptions &options) {
  Compilation compilation(path);
  if (!compilation.module)
    return compilation.error();
  if (!options.backward && options.derivative == 0)
    requireNoGradients(compilation.function("forward"));
  if (failed(compilation.run([&](OpPassManager &manager) { addAllPasses(manager, options); })))
    return compilation.error();
  Program program = emitProgram(*compilation.module, options.target);
  if (!options.backward)
    program.backward.reset();
  program.raised = compilation.raised;
  return program;
}

llvm::Expected<std::vector<NamedValues>> interpretGraph(const std::string &path,
                                                        const CompileOptions &options,
                                                        const std::vector<NamedValues> &given,
                                                        Rounding rounding) {
  Compilation compilation(path);
  if (!compilation.module)
    return compilation.error();
  PortValues values;
  for (const NamedValues &named : given)
    values[{Role(named.role), named.name}].assign(named.elements.begin(), named.elements.end());
  if (!options.backward && options.derivative == 0)
    requireNoGradients(compilation.function("forward"));
  if (failed(
          compilation.run([&](OpPassManager &manager) { addReferencePasses(manager, options); })))
    return compilation.error();
  for (StringRef name : {"forward", "backward"})
    if (auto function = compilation.function(name); function &&
                                                    (options.backward || name == "forward") &&
                                                    failed(call(function, values, rounding)))
      return compilation.error();

  std::vector<NamedValues> results;
  for (const auto &[port, elements] : values) {
    if (!isResult(port.first))
      continue;
    results.push_back({Argument::Role(port.first), port.second});
    for (Scalar number : elements)
      results.back().elements.push_back(number.real());
  }
  return results;
}

std::vector<Hazard> graphHazards(const std::string &path) { return importer::readHazards(path); }

std::vector<std::string> supportedOps() { return importer::importableOps(); }

} // namespace ssmc
