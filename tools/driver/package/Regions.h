// Sets of sizes: where a program's conditions hold, and how large its numbers get there.
#pragma once

#include "passes/emit/Program.h"
#include "tools/driver/support/Intervals.h"

namespace ssmc {

/// Every combination of some values for each size. A condition on one size only thins out that
/// size's values, so that even `length % 2 == 0` leaves one region.
struct Region {
  using Values = std::vector<Interval>; ///< Rising, disjoint and not empty.

  /// All that the bounds allow.
  explicit Region(llvm::ArrayRef<Size> sizes);

  std::vector<int64_t> least() const;
  std::vector<int64_t> most() const;
  double count() const;

  std::vector<Values> values; ///< For each size.
};

using Regions = std::vector<Region>;

/// Divides regions by conditions. It bisects only where interval arithmetic cannot decide.
class Divider {
public:
  /// `place` names the graph in errors.
  explicit Divider(std::string place) : place(std::move(place)) {}

  /// Removes from `regions` the sizes at which all conditions hold, and returns them. Throws once
  /// the calls of one object have taken too many steps.
  Regions take(Regions &regions, llvm::ArrayRef<Formula> formulas,
               llvm::ArrayRef<int64_t> conditions, llvm::ArrayRef<Size> sizes);

private:
  class Condition;

  std::string place;
  int64_t stepsLeft = int64_t{1} << 30;
};

/// For each integer formula, an interval that holds its values in all the regions. For a real one,
/// only whether that is a point means anything. Throws if a formula overflows there.
std::vector<Interval> intervalsOver(const Regions &regions, llvm::ArrayRef<Formula> formulas,
                                    llvm::ArrayRef<Size> sizes, const std::string &place);

} // namespace ssmc
