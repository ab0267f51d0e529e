// The compiler as the commands see it: a graph file in, a program or reference values out.
#pragma once

#include "frontend/import/Hazard.h"
#include "passes/CompileOptions.h"

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace ssmc {

/// An error's text is ready to print: it starts with the place, and may span several lines.
llvm::Expected<Program> compileGraph(const std::string &path, const CompileOptions &options);

/// The elements of one argument, in row-major order.
struct NamedValues {
  Argument::Role role;
  std::string name;
  std::vector<double> elements;
};

enum class Rounding : uint8_t {
  None,    ///< Everything in float64: the reference.
  EveryOp, ///< Each result rounded to its dtype, as eager PyTorch would: the yardstick for error.
};

/// Runs the graph as it was recorded, before any raising or fusion, in the interpreter. `given`
/// holds all that its program reads. Returns all that it writes.
llvm::Expected<std::vector<NamedValues>> interpretGraph(const std::string &path,
                                                        const CompileOptions &options,
                                                        const std::vector<NamedValues> &given,
                                                        Rounding rounding);

std::vector<Hazard> graphHazards(const std::string &path);

/// The ops that the importer knows, without overload, such as "aten.add". Their in-place
/// ("aten.add_") and `out=` forms are known too.
std::vector<std::string> supportedOps();

} // namespace ssmc
