#include "tools/driver/execution/Comparison.h"
#include "tools/driver/execution/Execution.h"
#include "tools/driver/execution/Interpretation.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Commands.h"

#include "llvm/Support/FormatVariadic.h"

#include <iostream>

namespace ssmc {
namespace {

std::string errorText(const Comparison &comparison, double error) {
  return comparison.exact ? llvm::formatv("{0:f0} differ", error).str()
                          : llvm::formatv("{0:e2}", error).str();
}

} // namespace

int checkCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const Program program = orThrow(compileGraph(graph, options.compile));
  const ArgumentValues inputs =
      gatherInputs(program, {graph, options.inputs, options.seed, /*randomCotangents=*/true});
  const auto results = Execution(program, inputs, options.threads).results();
  requireChecksHeld(program, results);
  ResultElements reference = interpret(graph, options.compile, inputs, Rounding::None);
  const ResultElements eager = interpret(graph, options.compile, inputs, Rounding::EveryOp);

  std::vector<std::vector<std::string>> rows = {{"tensor", "type", "error", "bound", ""}};
  size_t failures = 0;
  for (const auto &[argument, tensor] : results) {
    const std::vector<double> actual = elementsOf(tensor);
    const auto expected = reference.extract(keyOf(argument));
    if (!expected || expected.mapped().size() != actual.size())
      throw Failure(graph, "the interpreter has no '" + labelOf(argument) + "' of that size");
    const Comparison comparison =
        compare(*tensor.dtype, actual, expected.mapped(), eager.at(keyOf(argument)));
    failures += !comparison.passed();
    rows.push_back({labelOf(argument), typeText(argument), errorText(comparison, comparison.error),
                    errorText(comparison, comparison.bound),
                    comparison.passed() ? "ok" : "FAILED"});
  }
  for (const auto &[key, elements] : reference) {
    ++failures;
    rows.push_back({labelOf(key.first, key.second), "", "missing", "", "FAILED"});
  }

  std::cout << tableText("llrrl", rows);
  const std::string count = countText(rows.size() - 1, "tensor", "tensors");
  if (failures > 0)
    throw Failure(graph, llvm::formatv("{0} of {1} failed the check", failures, count),
                  "if the check passes with --no-fuse, the fault is in a fusion");
  std::cout << count << " checked against the float64 interpreter: ok\n";
  return 0;
}

} // namespace ssmc
