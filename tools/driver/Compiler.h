// The compiler as the commands see it: a graph file in, a program or reference values out.
#pragma once

#include "frontend/import/Hazard.h"
#include "passes/CompileOptions.h"

#include <map>

namespace ssmc {

/// Throws the compiler's first error as a `Failure`.
Program compileGraph(const std::string &path, const CompileOptions &options);

/// Compiles a file that holds a sample of a `Problem`. Throws unless it takes `options.algorithm`.
Program compileSample(const std::string &path, const CompileOptions &options);

/// The elements of arguments in row-major order, by role and name.
using NamedElements = std::map<std::pair<Argument::Role, std::string>, std::vector<double>>;

enum class Rounding : uint8_t {
  None,    ///< Everything in float64: the reference.
  EveryOp, ///< Each result rounded to its dtype, as eager PyTorch would: the yardstick for error.
};

/// Runs the graph as it was recorded, before any raising or fusion, in the interpreter. `given`
/// holds all that its program reads. Returns all that it writes.
NamedElements interpretGraph(const std::string &path, const CompileOptions &options,
                             const NamedElements &given, Rounding rounding);

/// A graph's symbolic sizes, and how the shapes of its inputs follow from them.
struct GraphSizes {
  std::vector<Size> sizes; ///< Sorted by name. Each `value` is the example.
  std::vector<Formula> formulas;
  std::map<std::string, std::vector<Sized<int64_t>>> inputShapes; ///< As in the graph, by name.
};

/// Runs no pass. It is empty for a graph with fixed sizes.
GraphSizes graphSizes(const std::string &path);

std::vector<Hazard> graphHazards(const std::string &path);

/// The ops that the importer knows, without overload, such as "aten.add". Their in-place
/// ("aten.add_") and `out=` forms are known too.
std::vector<std::string> supportedOps();

} // namespace ssmc
