#include "tools/driver/Compiler.h"

#include "dialect/core/Interpreter.h"
#include "frontend/import/Import.h"
#include "passes/Passes.h"
#include "passes/emit/Formulas.h"
#include "runtime/core/Failure.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::ssm;

namespace ssmc {
namespace {

// Ports and arguments number their roles alike, and Role::Saved comes last.
static_assert(int(Role::Gradient) == int(Argument::Role::Gradient));

void requireNoGradients(func::FuncOp function) {
  for (SignatureEdit edit(function); unsigned index : llvm::seq(function.getNumArguments())) {
    Port port = argumentPort(function, index);
    port.requiresGrad = false;
    edit.setArgumentPort(index, port);
  }
}

/// A graph, and what was said about it.
class Compilation {
public:
  Compilation()
      : context(MLIRContext::Threading::DISABLED),
        handler(&context, [this](Diagnostic &diagnostic) { record(diagnostic); }) {
    context.printOpOnDiagnostic(false);
  }

  void run(const std::string &path, const CompileOptions &options, importer::ImportedSizes &sizes,
           function_ref<void(OpPassManager &, const CompileOptions &)> addPasses) {
    module = importer::importGraph(context, path, sizes);
    require(success(bool(module)));
    if (!options.backward && options.derivative == 0)
      requireNoGradients(function("forward"));
    PassManager manager(&context);
    addPasses(manager, options);
    require(manager.run(*module));
    keepLaunchedProblems();
  }

  void runOnSample(const std::string &path, const CompileOptions &options) {
    context.loadDialect<SsmDialect, func::FuncDialect>();
    module = parseSourceFile<ModuleOp>(path, &context);
    require(success(bool(module)));
    PassManager manager(&context);
    addAllPasses(manager, options, &problems);
    require(manager.run(*module));
    keepLaunchedProblems();
  }

  std::map<std::string, Shape> inputShapes(const std::string &path,
                                           importer::ImportedSizes &sizes) {
    auto shapes = importer::importInputShapes(context, path, sizes);
    require(shapes);
    return *shapes;
  }

  /// Null for a backward that the graph does not need.
  func::FuncOp function(StringRef name) { return module->lookupSymbol<func::FuncOp>(name); }

  void require(LogicalResult result) const {
    if (failed(result))
      throw Failure(firstError);
  }

private:
  /// A problem that is about one template takes the place of its first launch, or is dropped.
  void keepLaunchedProblems() {
    std::erase_if(problems, [&](Problem &problem) {
      auto find = [&](Operation *op) {
        if (op->getName().getStringRef() != "ssm.launch." + problem.kernel)
          return WalkResult::advance();
        problem.place = Origin::of(op->getLoc()).place();
        return WalkResult::interrupt();
      };
      return !problem.kernel.empty() && !module->walk(find).wasInterrupted();
    });
  }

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
  std::vector<Problem> problems;
  OwningOpRef<ModuleOp> module;
};

/// Interprets `function` on the values of its argument ports, and adds those of its results.
LogicalResult call(func::FuncOp function, PortValues &values, Rounding rounding) {
  for (BlockArgument argument : function.getArguments()) {
    Port port = argumentPort(argument);
    // Compiled code takes no cotangent for a result that it has found to be constant.
    bool cotangent = port.role == Role::OutputCotangent || port.role == Role::UpdateCotangent;
    auto given =
        values.try_emplace({port.role, port.name}, cotangent ? int64_t(countOf(argument)) : 0)
            .first;
    if (int64_t(given->second.size()) != countOf(argument))
      return function.emitError("the interpreter needs ")
             << countOf(argument).hint() << " elements for '" << port.name << "', but was given "
             << given->second.size();
  }
  return interpret(function, values, rounding == Rounding::EveryOp);
}

/// Its numbers are symbolic if a `SymbolicSizes` exists.
Program compileOnce(const std::string &path, const CompileOptions &options,
                    importer::ImportedSizes &sizes) {
  Compilation compilation;
  compilation.run(path, options, sizes, [&](OpPassManager &manager, const CompileOptions &) {
    addAllPasses(manager, options, options.listsProblems ? &compilation.problems : nullptr);
  });
  Program program = emitProgram(*compilation.module, options.target);
  if (!options.backward)
    program.backward.reset();
  program.raised = compilation.raised;
  program.problems = compilation.problems;
  program.sizes = sizes.declared;
  if (const std::optional<StreamForm> &form = program.stream)
    program.sizes = {{hopsName, 1, form->mostHops, form->hops}};
  return program;
}

/// Calls `work` until it gets through without finding two extents equal. Each time removes a
/// variable, but new quotients may appear, so there is a limit. Returns what first fixed an extent.
std::string untilNothingMerges(function_ref<void()> work) {
  constexpr int mostAttempts = 32;
  std::string fixedBy;
  for (int attempt = 0; attempt < mostAttempts; ++attempt) {
    try {
      work();
      return fixedBy;
    } catch (const ExtentsMerged &merged) {
      if (merged.fixesExtent && fixedBy.empty())
        fixedBy = (merged.cause.empty() ? "the graph" : merged.cause) + " needs a size's value";
    }
  }
  throw std::runtime_error("too many of the graph's extents are equal only at these sizes");
}

/// Makes a program of plain numbers serve just the sizes that it was compiled for.
void requireOwnSizes(Program &program) {
  for (auto [number, size] : llvm::enumerate(program.sizes)) {
    auto first = int64_t(program.formulas.size());
    program.formulas.insert(program.formulas.end(), {{Formula::Kind::Size, int64_t(number)},
                                                     {Formula::Kind::Constant, size.value},
                                                     {Formula::Kind::Equal, first, first + 1}});
    program.conditions.push_back(first + 2);
  }
}

} // namespace

Program compileGraph(const std::string &path, const CompileOptions &options) {
  // A stream's block takes the place of the length.
  importer::ImportedSizes sizes{.given = options.sizes, .areNumbers = options.stream > 0};
  Program program;
  std::string fixedBy;
  try {
    SymbolicSizes symbols;
    fixedBy = untilNothingMerges([&] { program = compileOnce(path, options, sizes); });
    addFormulas(program, symbols);
  } catch (const std::exception &error) {
    if (sizes.declared.empty() && options.stream == 0)
      throw;
    // An op may not see that two formulas are equal. Any other error comes again.
    fixedBy = error.what();
    program = compileOnce(path, options, sizes);
    requireOwnSizes(program);
  }
  program.fixedBy = fixedBy;
  return program;
}

Program compileSample(const std::string &path, const CompileOptions &options) {
  Compilation compilation;
  compilation.runOnSample(path, options);
  if (!llvm::is_contained(llvm::map_range(compilation.problems, std::mem_fn(&Problem::chosen)),
                          options.algorithm))
    throw Failure("ssmc", "'" + options.algorithm + "' does not apply to the sample");
  return emitProgram(*compilation.module, options.target);
}

NamedElements interpretGraph(const std::string &path, const CompileOptions &options,
                             const NamedElements &given, Rounding rounding) {
  importer::ImportedSizes sizes{options.sizes};
  Compilation compilation;
  compilation.run(path, options, sizes, addReferencePasses);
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

GraphSizes graphSizes(const std::string &path) {
  importer::ImportedSizes sizes;
  SymbolicSizes symbols;
  std::map<std::string, Shape> shapes;
  untilNothingMerges([&] { shapes = Compilation().inputShapes(path, sizes); });
  GraphSizes graph{sizes.declared};
  SmallVector<int64_t *> uses;
  for (const auto &[name, shape] : shapes)
    for (Sized<int64_t> &size : graph.inputShapes[name] = sized(shape))
      uses.push_back(&size.formula);
  graph.formulas = extractFormulas(symbols, uses, {});
  return graph;
}

std::vector<Hazard> graphHazards(const std::string &path) { return importer::readHazards(path); }

std::vector<std::string> supportedOps() { return importer::importableOps(); }

} // namespace ssmc
