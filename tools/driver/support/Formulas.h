// Reads, prints and extends the formulas by which a program's numbers follow from its sizes.
#pragma once

#include "passes/emit/Program.h"

#include "llvm/ADT/ArrayRef.h"

#include <map>

namespace ssmc {

using Number = Sized<int64_t>;

/// The steps that one step depends on, in order, and then itself.
std::vector<int64_t> stepsNeededBy(llvm::ArrayRef<Formula> formulas, int64_t step);

/// The indices of the sizes that one step depends on.
std::vector<int64_t> sizesReadBy(llvm::ArrayRef<Formula> formulas, int64_t step);

/// Nothing if it overflows or divides by zero.
std::optional<int64_t> valueAt(llvm::ArrayRef<Formula> formulas, Number number,
                               llvm::ArrayRef<int64_t> sizes);

/// Such as "2 * length + 1". A very long one is cut short.
std::string formulaText(llvm::ArrayRef<Formula> formulas, llvm::ArrayRef<Size> sizes,
                        Number number);

/// The text of each of a program's conditions that its bounds do not already imply.
std::vector<std::string> conditionsBeyondBounds(const Program &program);

/// Such as "batch = 4, length = 100".
std::string sizesText(llvm::ArrayRef<Size> sizes);

/// Such as "from 1 to 64", or "at least 1".
std::string boundsText(const Size &size);

/// Makes a program that of a graph with fixed sizes: those that it was compiled for.
void fixSizes(Program &program);

/// Arithmetic that appends to a list of formulas, unless its operands are fixed.
class Arithmetic {
public:
  explicit Arithmetic(std::vector<Formula> &formulas) : formulas(formulas) {}

  Number add(Number a, Number b);
  Number multiply(Number a, Number b);
  Number roundUp(Number a, int64_t unit);

  /// The memory that an argument's strides span.
  Number bytesOf(const Argument &argument);

private:
  Number apply(Formula::Kind kind, Number a, Number b);
  int64_t append(Formula step);

  std::vector<Formula> &formulas;
  std::map<std::tuple<Formula::Kind, int64_t, int64_t>, int64_t> appended;
};

} // namespace ssmc
