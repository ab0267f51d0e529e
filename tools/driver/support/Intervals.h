// Bounds on formulas over ranges of sizes, by interval arithmetic.
#pragma once

#include "ssmc/formulas.h"

#include "llvm/ADT/ArrayRef.h"

#include <optional>

namespace ssmc {

/// Both ends are included. As in `Formula`, a real is held as its bits.
struct Interval {
  int64_t least, most;

  bool isPoint() const { return least == most; }
};

/// An interval that holds every value of `step`, given those of the sizes and of earlier steps. It
/// is exact if they are points. Nothing if the step may overflow or divide by zero.
std::optional<Interval> intervalOf(const Formula &step, llvm::ArrayRef<Interval> sizes,
                                   llvm::ArrayRef<Interval> earlier);

} // namespace ssmc
