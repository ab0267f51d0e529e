// What `ssmc explain` prints and draws.
#pragma once

#include "frontend/import/Hazard.h"
#include "passes/emit/Program.h"

namespace ssmc {

/// The launch's module, or "(model)" for the outermost one.
std::string moduleText(const LaunchRecord &launch);

std::string reportText(const Program &program);
std::string hazardsText(const std::vector<Hazard> &hazards);

/// Draws one graph's launches before and after fusion. A path that ends in .dot or .gv gets
/// Graphviz's text; any other is rendered by its `dot`, in the format of that extension.
void drawFusion(const Program &before, const Program &after, const std::string &path);

} // namespace ssmc
