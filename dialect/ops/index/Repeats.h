// Finds duplicate indices, at a cost that does not grow with the size of the indexed axis.
#pragma once

#include "dialect/core/Term.h"

namespace mlir::ssm {

/// For each element of the vector `wanted`, the last place in the vector `positions` that holds the
/// same number, or -1. It compares every pair.
Term lastMatch(Term wanted, Term positions);

/// For each element of the vector `positions`, which lie below `size`, the last place that holds
/// the same number.
Term lastRepeat(Term positions, int64_t size);

} // namespace mlir::ssm
