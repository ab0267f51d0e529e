// The formulas of docs/graph-format.md, as extents and reals.
#pragma once

#include "frontend/import/Json.h"

#include <variant>

namespace mlir::ssm::importer {

using Quantity = std::variant<Extent, Real>;

/// A comparison gives one or zero by the sizes' hints, and becomes a condition. So does the choice
/// that `min` or `max` makes.
Quantity evaluateFormula(const Json &formula, const SizeValues &sizes);

inline Real toReal(Quantity x) {
  return std::visit([](auto held) { return Real(held); }, x);
}

} // namespace mlir::ssm::importer
