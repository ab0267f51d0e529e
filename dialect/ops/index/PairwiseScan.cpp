#include "dialect/ops/index/PairwiseScan.h"

namespace mlir::ssm {
namespace {

/// Joins each of `later` with the element of `earlier` that lies `distance` before it, if any does.
Tuple joinAcross(const Tuple &earlier, const Tuple &later, int64_t distance, int64_t axis,
                 Join join) {
  Term steps = later[0].site.iota(later[0].size(axis), 0);
  Term places = steps - steps.likeRuntime(distance);
  Tuple joined =
      join(llvm::map_to_vector(earlier, [&](Term x) { return gather(x, places, axis); }), later);
  for (auto [both, own] : llvm::zip_equal(joined, later))
    both = select((places < 0).arrange(axis, own.shape()), own, both);
  return joined;
}

/// Each of the first `rounds` halves the length, as in Brent and Kung's scan: that of the joined
/// pairs gives the results at odd places, and one more join gives each of the others. The rest is
/// Hillis and Steele's, which does more work but needs only one kernel.
Tuple scanInRounds(Tuple x, int64_t axis, int rounds, Join join) {
  Extent length = x[0].size(axis);
  if (rounds == 0) {
    for (int64_t distance = 1; distance < length; distance *= 2)
      x = joinAcross(x, x, distance, axis, join);
    return x;
  }
  auto fromPlace = [&](int64_t start) {
    return llvm::map_to_vector(x,
                               [&](Term part) { return part.slice(axis, start, length / 2, 2); });
  };
  Tuple even = fromPlace(0), odd = scanInRounds(join(even, fromPlace(1)), axis, rounds - 1, join);
  even = joinAcross(odd, even, 1, axis, join);
  for (auto [whole, first, second] : llvm::zip_equal(x, even, odd))
    whole = stack({first, second}, axis + 1).merge(axis, 2);
  return x;
}

} // namespace

Tuple pairwiseScan(const Tuple &x, int64_t axis, Join join) {
  constexpr int64_t longestShort = 128;
  Extent length = x[0].size(axis);
  int rounds = length > longestShort ? 3 : 0;
  Tuple padded =
      llvm::map_to_vector(x, [&](Term part) { return part.pad(axis, 0, -length % (1 << rounds)); });
  return llvm::map_to_vector(scanInRounds(padded, axis, rounds, join),
                             [&](Term part) { return part.slice(axis, 0, length); });
}

Term timesUnlessZero(Term a, Term b) {
  return select(equal(abs(a), INFINITY), gradMul(b, a), gradMul(a, b));
}

Term linearRecurrence(Term factors, Term terms, int64_t axis) {
  auto compose = [](const Tuple &earlier, const Tuple &later) {
    return Tuple{timesUnlessZero(earlier[0], later[0]),
                 timesUnlessZero(earlier[1], later[0]) + later[1]};
  };
  return pairwiseScan({factors, terms}, axis, compose)[1];
}

} // namespace mlir::ssm
