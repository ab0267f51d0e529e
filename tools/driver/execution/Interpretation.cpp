#include "tools/driver/execution/Interpretation.h"

#include "tools/driver/support/Files.h"

namespace ssmc {

ResultElements interpret(const std::string &graph, const CompileOptions &options,
                         const ArgumentValues &inputs, Rounding rounding) {
  std::vector<NamedValues> given;
  for (const auto &[key, tensor] : inputs)
    given.push_back({key.first, key.second, elementsOf(tensor)});
  ResultElements results;
  for (NamedValues &values : orThrow(interpretGraph(graph, options, given, rounding)))
    results[{values.role, values.name}] = std::move(values.elements);
  return results;
}

std::vector<Execution::Result> interpretedResults(const std::string &graph,
                                                  const CompileOptions &options,
                                                  const Program &program,
                                                  const ArgumentValues &inputs) {
  const ResultElements elements = interpret(graph, options, inputs, Rounding::None);
  std::vector<Execution::Result> results;
  const auto collect = [&](const Entry &entry) {
    for (const Argument &argument : entry.arguments)
      if (isWritten(argument))
        results.push_back({argument, tensorOf(argument, elements.at(keyOf(argument)))});
  };
  collect(program.forward);
  if (program.backward)
    collect(*program.backward);
  return results;
}

} // namespace ssmc
