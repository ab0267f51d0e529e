// The symbolic sizes of a graph, its formulas, and the alternative that holds at given sizes.
#pragma once

#include "dialect/core/SymbolicSizes.h"
#include "frontend/import/Json.h"
#include "passes/emit/Program.h"

namespace mlir::ssm::importer {

/// The graph's sizes, sorted by name, each with its value in `given` or else its example.
std::vector<ssmc::Size> declaredSizes(const Json &graph,
                                      const std::map<std::string, int64_t> &given);

/// Each size as a symbol within its bounds, or as its value if `symbols` is null.
SizeValues bindSizes(ArrayRef<ssmc::Size> sizes, SymbolicSizes *symbols);

/// The graph itself or the first of its alternatives whose conditions hold at `sizes`.
Json graphFor(const Json &file, ArrayRef<ssmc::Size> sizes);

/// Makes a graph's conditions those of the compilation.
void assumeConditions(const Json &graph);

} // namespace mlir::ssm::importer
