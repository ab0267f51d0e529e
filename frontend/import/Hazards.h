// The graph's list of writes that would break eager PyTorch's backward. The compiled code needs
// none of it, so it can be reported even for a graph that cannot be compiled.
#pragma once

#include "frontend/import/Hazard.h"
#include "frontend/import/Json.h"

namespace mlir::ssm::importer {

std::vector<ssmc::Hazard> hazardsOf(const Json &list);

/// None if the file is not a graph.
std::vector<ssmc::Hazard> readHazards(StringRef path);

} // namespace mlir::ssm::importer
