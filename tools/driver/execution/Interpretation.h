// A graph run in the interpreter, on the tensors that its compiled program would be given.
#pragma once

#include "tools/driver/Compiler.h"
#include "tools/driver/execution/Execution.h"

namespace ssmc {

using ResultElements = std::map<ArgumentKey, std::vector<double>>;

ResultElements interpret(const std::string &graph, const CompileOptions &options,
                         const ArgumentValues &inputs, Rounding rounding);

/// What `Execution::results` would give, computed in float64 and then rounded.
std::vector<Execution::Result> interpretedResults(const std::string &graph,
                                                  const CompileOptions &options,
                                                  const Program &program,
                                                  const ArgumentValues &inputs);

} // namespace ssmc
