#include "tools/driver/OutputFolder.h"
#include "tools/driver/Package.h"
#include "tools/driver/PlanWriter.h"
#include "tools/driver/Text.h"
#include "tools/ssmc/Commands.h"

#include "llvm/Support/Path.h"

#include <iostream>

namespace ssmc {
namespace {

KernelCache openCache(const Options &options) {
  return {Toolchain(options.compile.target, options.arch),
          options.progress ? ProgressStyle::Counts : ProgressStyle::Terminal};
}

void writePlan(const Options &options) {
  if (options.graphs.size() != 1)
    throw Failure("ssmc", "--plan takes one graph");
  const Program program = orThrow(compileGraph(options.graphs.front(), options.compile));
  writeFile(options.plan,
            planText(program, options.sourceOnly ? std::vector<CachedUnit>()
                                                 : openCache(options).get(program.kernels)));
}

void writeLibrary(const Options &options) {
  if (!options.name.empty() && identifier(options.name, "model") != options.name)
    throw Failure("ssmc", "'" + plainText(options.name) + "' cannot name a C library",
                  "try --name " + identifier(options.name, "model"));
  requireReplaceable(options.output);

  std::vector<CompiledGraph> graphs;
  graphs.reserve(options.graphs.size());
  for (const std::string &path : options.graphs)
    graphs.push_back({path, identifier(llvm::sys::path::stem(path), "model"),
                      orThrow(compileGraph(path, options.compile))});
  const std::string name = options.name.empty() ? graphs.front().name : options.name;
  if (graphs.size() == 1)
    graphs.front().name = name;

  const Library library(name, std::move(graphs));
  replaceFolder(options.output,
                options.sourceOnly
                    ? sourcePackage(library, Platform(library.target(), options.arch))
                    : buildPackage(library, openCache(options)));
  if (options.progress)
    return;
  std::cout << "Wrote " << (options.sourceOnly ? "the source of lib" : "lib") << name << " to "
            << options.output << "; its interface is include/" << library.headerPath() << "\n";
  for (const Function &function : library.functions)
    std::cout << "  " << function.name << ": "
              << countText(function.entry->launches.size(), "launch", "launches") << "\n";
}

} // namespace

int compileCommand(const Options &options) {
  if (!options.plan.empty())
    writePlan(options);
  else if (!options.output.empty())
    writeLibrary(options);
  else
    throw Failure("ssmc", "compile needs a place for its output", "add -o DIR");
  return 0;
}

} // namespace ssmc
