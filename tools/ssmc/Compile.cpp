#include "tools/driver/cache/PlanCache.h"
#include "tools/driver/package/Package.h"
#include "tools/driver/package/PlanWriter.h"
#include "tools/driver/support/Outputs.h"
#include "tools/driver/support/Text.h"
#include "tools/driver/tune/Tuner.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {
namespace {

KernelCache openCache(const Options &options, const std::string &arch) {
  return {options.compile.target, arch,
          options.progress ? ProgressStyle::Counts : ProgressStyle::Terminal};
}

void writePlan(const Options &options) {
  if (options.graphs.size() != 1)
    throw Failure("ssmc", "--plan takes one graph");
  const std::string &graph = options.graphs.front();
  if (options.sourceOnly)
    return writeOutput(options.plan, OutputKind::Plan,
                       planText(compileWithoutTrials(options, options.compile), {}));
  const KernelCache kernels = openCache(options, options.arch);
  CompileOptions compile = options.compile;
  compile.listsProblems |= isTunedHere(options);
  const PlanCache plans(kernels, graph, compile);
  std::optional<std::string> plan = plans.find();
  if (!plan) {
    Tuner tuner(kernels, Tuner::Mode::Extend);
    const Program program = isTunedHere(options) ? tuner.compile(graph, compile)
                                                 : compileWithoutTrials(options, compile);
    plan = planText(program, kernels.get(program.kernels));
    if (tuner.isSettled())
      plans.keep(*plan);
  }
  writeOutput(options.plan, OutputKind::Plan, *plan);
}

/// The block sizes that --add-stream asks of one graph.
std::set<int64_t> addedStreams(const Options &options, const std::string &path) {
  std::set<int64_t> sizes;
  for (const llvm::StringRef given : options.addedStreams) {
    const auto [graph, number] =
        given.contains('=') ? given.rsplit('=') : std::pair(llvm::StringRef(path), given);
    int64_t size = 0;
    if (number.getAsInteger(10, size) || size < 1 || size > 1 << 30 ||
        !llvm::is_contained(options.graphs, graph))
      throw Failure("ssmc", "--add-stream cannot take '" + plainText(given) + "'",
                    "give a number of steps, or one of the graphs and that, as in model.json=64");
    if (graph == path)
      sizes.insert(size);
  }
  return sizes;
}

bool hasBackward(const CompiledGraph &graph) {
  return llvm::any_of(graph.variants,
                      [](const Variant &each) { return each.program.backward.has_value(); });
}

/// The options for each graph, with only those of --sizes that it has.
std::vector<Options> optionsForEachGraph(const Options &options) {
  std::vector<Options> all(options.graphs.size(), options);
  if (all.size() == 1 || options.compile.sizes.empty())
    return all;
  std::map<std::string, int64_t> unused = options.compile.sizes;
  for (auto [path, own] : llvm::zip_equal(options.graphs, all)) {
    own.compile.sizes.clear();
    for (const Size &size : graphSizes(path).sizes)
      if (const auto given = options.compile.sizes.find(size.name);
          given != options.compile.sizes.end()) {
        own.compile.sizes.insert(*given);
        unused.erase(size.name);
      }
  }
  if (!unused.empty())
    throw Failure("ssmc", "no graph has a size named '" + plainText(unused.begin()->first) + "'");
  return all;
}

/// Adds a graph, and the gradient and streams that the options ask for.
void addForms(const Options &options, const std::string &path, const std::string &name,
              std::vector<CompiledGraph> &graphs) {
  const auto add = [&](const std::string &suffix, const CompileOptions &form) {
    graphs.push_back({path, name + suffix, compileVariants(path, form), name});
  };
  add("", options.compile);
  if (CompileOptions form = options.compile;
      options.addDoubleBackward && hasBackward(graphs.back())) {
    ++form.derivative;
    add("_gradient", form);
  }
  for (CompileOptions form = options.compile; const int64_t size : addedStreams(options, path)) {
    form.stream = size;
    form.backward = false;
    add("_stream" + std::to_string(size), form);
  }
}

void writeLibrary(const Options &options) {
  if (!options.name.empty() && identifier(options.name, "model") != options.name)
    throw Failure("ssmc", "'" + plainText(options.name) + "' cannot name a C library",
                  "try --name " + identifier(options.name, "model"));
  requireReplaceableFolder(options.output);

  const auto nameOf = [](const std::string &path) {
    return identifier(llvm::sys::path::stem(path), "model");
  };
  const std::string name = options.name.empty() ? nameOf(options.graphs.front()) : options.name;
  std::vector<CompiledGraph> graphs;
  for (const auto &[path, own] : llvm::zip_equal(options.graphs, optionsForEachGraph(options)))
    addForms(own, path, options.graphs.size() == 1 ? name : nameOf(path), graphs);
  if (options.addDoubleBackward && llvm::none_of(graphs, hasBackward))
    throw Failure(options.graphs.front(), "there is no backward, since no result needs a gradient",
                  "export the model with gradients enabled, or leave out --add-double-backward");

  std::vector<Problem> problems;
  for (const CompiledGraph &graph : graphs)
    for (const Variant &variant : graph.variants)
      llvm::append_range(problems, variant.program.problems);
  if (const std::optional<std::string> warning = unusedTuningWarning(options, problems))
    std::cerr << *warning << "\n";

  const Library library(name, std::move(graphs));
  // Unlike a plan, a library is made to be taken to other machines.
  const std::string arch = options.arch.empty() ? portableArchitecture : options.arch;
  replaceFolder(options.output, options.sourceOnly
                                    ? sourcePackage(library, Platform(library.target(), arch))
                                    : buildPackage(library, openCache(options, arch)));
  if (options.progress)
    return;
  std::cout << "Wrote " << (options.sourceOnly ? "the source of lib" : "lib") << name << " to "
            << options.output << "; its interface is include/" << library.headerPath() << "\n";
  for (const Function &function : library.functions) {
    std::cout << "  " << function.name << ": "
              << countText(function.entry->launches.size(), "launch", "launches");
    if (const CompiledGraph &graph = *function.graph; graph.isSymbolic())
      std::cout << " at " << sizesText(graph.program().sizes) << "; "
                << countText(graph.variants.size(), "program", "programs") << " for all sizes";
    std::cout << "\n";
  }
}

} // namespace

void compileCommand(const Options &options) {
  if (!options.plan.empty())
    writePlan(options);
  else if (!options.output.empty())
    writeLibrary(options);
  else
    throw Failure("ssmc", "compile needs a place for its output", "add -o DIR");
}

} // namespace ssmc
