#include "runtime/files/TensorWriter.h"
#include "tools/driver/execution/Execution.h"
#include "tools/driver/execution/Interpretation.h"
#include "tools/driver/support/OutputFile.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Commands.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <iostream>

namespace ssmc {
namespace {

std::string numberText(double number) { return llvm::formatv("{0}", llvm::format("%.6g", number)); }

std::vector<std::string> summaryRow(const Execution::Result &result) {
  std::vector<std::string> row = {labelOf(result.argument), typeText(result.argument)};
  const std::vector<double> elements = elementsOf(result.tensor);
  if (elements.empty())
    return row;
  double least = elements.front(), most = least, sum = 0;
  for (double element : elements) {
    least = std::fmin(least, element);
    most = std::fmax(most, element);
    sum += element;
  }
  row.insert(row.end(), {numberText(least), numberText(sum / elements.size()), numberText(most)});
  return row;
}

} // namespace

int runCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  for (const std::string &input : {weightsBeside(graph), options.inputs})
    if (llvm::sys::fs::equivalent(input, options.output))
      throw Failure(options.output, "the results would replace the command's own inputs",
                    "give -o another file");
  requireReplaceableFile(options.output);
  const Program program = orThrow(compileGraph(graph, options.compile));
  if (options.compile.backward && !program.backward)
    throw Failure(graph,
                  "there is no backward: no result depends on an input that needs a gradient",
                  "leave out --backward, or export the model with gradients enabled");
  const ArgumentValues inputs = gatherInputs(program, {graph, options.inputs, options.seed});

  std::vector<std::vector<std::string>> rows = {{"tensor", "type", "min", "mean", "max"}};
  runtime::NamedTensors tensors;
  std::vector<Execution::Result> results =
      options.interpret ? interpretedResults(graph, options.compile, program, inputs)
                        : Execution(program, inputs, options.threads).results();
  requireChecksHeld(program, results);
  for (Execution::Result &result : results) {
    rows.push_back(summaryRow(result));
    if (!tensors.try_emplace(labelOf(result.argument), std::move(result.tensor)).second)
      throw Failure(graph, "two results are named '" + labelOf(result.argument) + "'");
  }
  if (!options.output.empty())
    writeOutput(options.output, runtime::safetensorsBytes(tensors, blankSeal()));
  std::cout << tableText("llrrr", rows);
  return 0;
}

} // namespace ssmc
