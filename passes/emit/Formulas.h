// Takes the formulas that a program uses out of all those that its compilation has made.
#pragma once

#include "dialect/core/SymbolicSizes.h"
#include "passes/emit/Program.h"

namespace mlir::ssm {

/// A number with the step of its formula, as `SymbolicSizes` numbers them.
ssmc::Sized<int64_t> sized(Extent number);
std::vector<ssmc::Sized<int64_t>> sized(ArrayRef<Extent> numbers);

/// Returns the steps that `first` and `others` need, with those of `first` in front, and renumbers
/// both. They point at the numbers of steps, or at -1.
std::vector<ssmc::Formula> extractFormulas(const SymbolicSizes &sizes, ArrayRef<int64_t *> first,
                                           ArrayRef<int64_t *> others);

/// Gives a program that has just been emitted its formulas and its conditions.
void addFormulas(ssmc::Program &program, SymbolicSizes &sizes);

} // namespace mlir::ssm
