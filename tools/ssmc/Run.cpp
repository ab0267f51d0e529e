#include "runtime/files/TensorFile.h"
#include "tools/driver/execution/Execution.h"
#include "tools/driver/support/Outputs.h"
#include "tools/driver/support/Text.h"
#include "tools/ssmc/Call.h"

#include "llvm/Support/Format.h"

#include <cmath>
#include <iostream>

namespace ssmc {
namespace {

std::string numberText(double number) { return llvm::formatv("{0}", llvm::format("%.6g", number)); }

std::vector<std::string> summaryRow(const Argument &argument, const Tensor &tensor) {
  std::vector<std::string> row = {labelOf(argument), typeText(argument)};
  const std::vector<double> elements = elementsOf(tensor);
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

/// What `Execution::results` would give, computed in float64 and then rounded.
Results interpretedResults(const Call &call, const ArgumentValues &inputs) {
  const NamedElements elements =
      interpretGraph(call.sources.graph, call.options, elementsOf(inputs), Rounding::None);
  Results results;
  for (const Argument &argument : argumentsOf(call.program))
    if (isWritten(argument))
      results.emplace_back(argument, tensorOf(argument, elements.at(keyOf(argument))));
  return results;
}

} // namespace

void runCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  for (const std::string &input : {weightsBeside(graph), options.inputs})
    if (fs::equivalent(input, options.output))
      throw Failure(options.output, "the results would replace the command's own inputs",
                    "give -o another file");
  requireReplaceableFile(options.output, OutputKind::Results);
  const Call call(options, /*randomCotangents=*/false);
  const Program &program = call.program;
  if (options.compile.backward && !program.backward)
    throw Failure(graph,
                  "there is no backward: no result depends on an input that needs a gradient",
                  "leave out --backward, or export the model with gradients enabled");
  const ArgumentValues inputs = call.inputs();

  std::vector<std::vector<std::string>> rows = {{"tensor", "type", "min", "mean", "max"}};
  runtime::NamedTensors tensors;
  Results results = options.interpret
                        ? interpretedResults(call, inputs)
                        : Execution(program, inputs, options.threads, options.arch).results();
  requireChecksHeld(program, results);
  for (auto &[argument, tensor] : results) {
    rows.push_back(summaryRow(argument, tensor));
    if (!tensors.try_emplace(labelOf(argument), std::move(tensor)).second)
      throw Failure(graph, "two results are named '" + labelOf(argument) + "'");
  }
  if (!options.output.empty())
    writeOutput(options.output, OutputKind::Results,
                runtime::safetensorsBytes(tensors, blankSeal()));
  std::cout << tableText("llrrr", rows);
}

} // namespace ssmc
