#pragma once

#include "frontend/import/Hazard.h"
#include "passes/emit/Program.h"

namespace ssmc {

/// The launch's module, or "(model)" for the outermost one.
std::string moduleText(const LaunchRecord &launch);

/// What `ssmc explain` prints.
std::string reportText(const Program &program);
std::string hazardsText(const std::vector<Hazard> &hazards);

} // namespace ssmc
