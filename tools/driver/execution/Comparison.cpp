#include "tools/driver/execution/Comparison.h"

#include <cmath>

namespace ssmc {
namespace {

/// The absolute error where the reference is all zeros.
double relativeError(long double errorSquares, long double referenceSquares) {
  return static_cast<double>(
      std::sqrt(referenceSquares > 0 ? errorSquares / referenceSquares : errorSquares));
}

long double square(long double x) { return x * x; }

} // namespace

Comparison compare(const runtime::Dtype &dtype, std::span<const double> actual,
                   std::span<const double> reference, std::span<const double> eager) {
  if (dtype.kind != runtime::Dtype::Kind::Float) {
    double differing = 0;
    for (size_t i = 0; i < actual.size(); ++i)
      differing += actual[i] != reference[i];
    return {differing, 0, true};
  }

  long double referenceSquares = 0, actualSquares = 0, eagerSquares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    // An infinity is right where the reference has it, or where the dtype itself overflows.
    const bool rightInfinity =
        std::isinf(actual[i]) && (actual[i] == reference[i] || actual[i] == eager[i]);
    if (std::isnan(reference[i]) || rightInfinity)
      continue;
    actualSquares += square(actual[i] - reference[i]);
    if (std::isfinite(reference[i]))
      referenceSquares += square(reference[i]);
    if (std::isfinite(eager[i] - reference[i]))
      eagerSquares += square(eager[i] - reference[i]);
  }
  const double floor = dtype.bytes == sizeof(double) ? 1e-10 : 1e-5;
  return {relativeError(actualSquares, referenceSquares),
          std::max(floor, 2 * relativeError(eagerSquares, referenceSquares)), false};
}

} // namespace ssmc
