// The data and the reference that the two reductions' tests share.
#pragma once

#include "../harness.h"

namespace ssmc::test {

/// Values of one sign, so that a wrong identity shows. With `special`, some are infinite or NaN.
template <Combine How, class T>
void fill_for_reduction(const Tensor<T> &x, bool special) {
  x.randomise(1000, How == Combine::Max ? -2000 : 2000);
  if constexpr (std::is_floating_point_v<T>)
    if (special) {
      x.data()[0] = T(-INFINITY);
      x.data()[x.size / 2] = T(INFINITY);
      x.data()[x.size / 3] = x.data()[x.size - 1] = T(NAN);
    }
}

/// Reduces the middle axis of values that are [any][count][inner].
inline Doubles reduce(Combine how, const Doubles &values, size_t count, size_t inner) {
  Doubles totals;
  for (size_t first = 0; first < values.size(); first += count * inner)
    for (size_t j = 0; j < inner; ++j) {
      long double total = values[first + j];
      for (size_t i = 1; i < count; ++i) {
        const double x = values[first + i * inner + j];
        if (how == Combine::Sum)
          total += x;
        else if (std::isnan(x) || (how == Combine::Max ? x > total : x < total))
          total = x;
      }
      totals.push_back(double(total));
    }
  return totals;
}

template <Combine How, class T>
constexpr double reduction_tolerance = How == Combine::Sum ? tolerance<T>(2e-7, 1e-14) : 0;

} // namespace ssmc::test
