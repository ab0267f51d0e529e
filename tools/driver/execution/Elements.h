// Converts between a tensor's bytes and its elements as doubles.
#pragma once

#include "tools/driver/support/Arguments.h"

namespace ssmc {

using runtime::Tensor;

std::vector<double> elementsOf(const Tensor &tensor);

/// A tensor of the argument's dtype and shape. Floats are rounded to nearest.
Tensor tensorOf(const Argument &argument, const std::vector<double> &elements);

} // namespace ssmc
