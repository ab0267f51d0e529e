// The values of a graph's symbolic sizes, as the shapes of its inputs give them.
#pragma once

#include "tools/driver/Compiler.h"

namespace ssmc {

/// Adds to `options.sizes` those that the tensors in these safetensors files show. A tensor counts
/// only in the first file that has it. Throws if they disagree or are out of bounds.
/// A streaming form's inputs are blocks, and so show no size.
CompileOptions withSizesOfInputs(CompileOptions options, const std::string &graph,
                                 const std::vector<std::string> &files);

} // namespace ssmc
