#pragma once

#include "passes/emit/Program.h"

namespace ssmc {

/// Draws one graph's launches before and after fusion. A path that ends in .dot or .gv gets
/// Graphviz's text; any other is rendered by its `dot`, in the format of that extension.
void drawFusion(const Program &before, const Program &after, const std::string &path);

} // namespace ssmc
