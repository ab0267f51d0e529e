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

/// Takes a maximum, and gives exp(x - maximum) and x.
struct Exponentials {
  static constexpr int inner = 2, inputs = 1, outputs = 2, width = 4;
  static constexpr Combine combine = Combine::Sum;
  [[maybe_unused]] static constexpr bool light = true;
  View<float> source;

  template <class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) const {
    const auto x = read(run, static_cast<const float *>(source.at(0, c0, c1, c2)));
    SSMC_EACH (v, run) {
      out(0, v, ssmc::exp(x[v] - in(0, v)));
      out(1, v, x[v]);
    }
  }
};

/// The totals of a softmax's phases: the maximum, and then those of `Exponentials`.
struct Softmax {
  Tensor<float> x;
  Doubles totals, spread; ///< `spread` repeats them for each element.

  /// It reduces the middle axis of `x` as [any][count][inner].
  Softmax(Extents e, Index count, Index inner) : x(e) {
    x.randomise(2, 3);
    const Doubles values = x.values();
    const auto line = [&](Index i) { return i / (count * inner) * inner + i % inner; };
    totals = reduce(Combine::Max, values, count, inner);
    Doubles terms;
    for (Index i = 0; i < x.size; ++i)
      terms.push_back(std::exp(values[i] - totals[line(i)]));
    terms.insert(terms.end(), values.begin(), values.end());
    for (const double sum : reduce(Combine::Sum, terms, count, inner))
      totals.push_back(sum);
    for (Index i = 0; i < 3 * x.size; ++i)
      spread.push_back(totals[line(i)]);
  }
};

} // namespace ssmc::test
