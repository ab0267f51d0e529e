#pragma once

#include "ssmc/formulas.h"

#include <string_view>

namespace ssmc {

/// How plans and generated libraries spell each kind of formula.
constexpr std::string_view formulaNames[] = {
    "Constant", "Size",       "Add",          "Multiply",   "FloorDivide",   "Max",
    "Equal",    "Less",       "ToReal",       "AddReals",   "MultiplyReals", "DivideReals",
    "Power",    "SquareRoot", "RoundToFloat", "EqualReals", "LessReals",     "Floor"};
static_assert(std::size(formulaNames) == size_t(Formula::Kind::Floor) + 1, "one for each kind");

} // namespace ssmc
