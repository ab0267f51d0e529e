// ATen ops whose results depend on the order of elements along an axis: scans, products and sorts.

#include "frontend/import/Node.h"

namespace mlir::ssm {
namespace {

/// `self` with at least one axis, and the axis that `dim` names.
std::pair<Term, int64_t> along(const Node &n, Type element) {
  Term x = n.tensor().to(element);
  x = x.rank() == 0 ? x.reshape(1) : x;
  return {x, n.axis("dim", x.rank())};
}

/// Hillis and Steele's scan: each round joins an element with the one twice as far back as before.
/// Its derivative is that of `join`, so a running product needs no special case at zero.
Term scanByDoubling(Term x, int64_t axis, function_ref<Term(Term, Term)> join) {
  Term steps = x.site.iota(x.size(axis), 0);
  for (int64_t distance = 1; distance < x.size(axis); distance *= 2) {
    Term earlier = steps - steps.likeRuntime(double(distance));
    x = select((earlier < 0).arrange(axis, x.shape()), x, join(gather(x, earlier, axis), x));
  }
  return x;
}

Term logAddExp(Term a, Term b) {
  Term larger = detach(maximum(a, b));
  Term shift = select(equal(abs(larger), INFINITY), 0, larger);
  return log(exp(a - shift) + exp(b - shift)) + shift;
}

/// Among equal extremes the last wins, and only it gets a gradient.
template <bool Largest>
Results runningExtreme(const Node &n) {
  auto [x, axis] = along(n, n.arithmetic());
  Term best = scanByDoubling(detach(x), axis, Largest ? maximum : minimum);
  Term places = select(equal(x, best) | ~equal(x, x), x.site.iota(x.shape(), axis), 0);
  Term index = runningMaximum(places, axis);
  return {gather(x, index, axis), index};
}

/// Multiplies the two halves until one element is left.
Results product(const Node &n) {
  Term x = n.tensor().to(n.arithmetic());
  int64_t axis = 0;
  if (n.has("dim") && x.rank() > 0)
    axis = n.axis("dim", x.rank());
  else
    x = x.reshape(countOf(x));
  while (x.size(axis) > 1) {
    int64_t half = x.size(axis) / 2, rest = x.size(axis) - half;
    x = x.slice(axis, 0, rest) * x.slice(axis, rest, half).pad(axis, 0, rest - half, 1);
  }
  return x;
}

Results sorted(const Node &n) {
  auto [x, axis] = along(n, n.tensor().element());
  int64_t count = n.has("k") ? n.bounded(n.arg("k").integer()) : x.size(axis);
  Term index = argsort(x, axis, n.arg(n.has("k") ? "largest" : "descending").flag(), count);
  return {gather(x, index, axis), index};
}

/// Sorts random keys. Two draws make each, so that ties are rare enough to leave no bias.
Results permutation(const Node &n) {
  Type wide = n.site.builder->getF64Type();
  Term high = n.random().to(wide);
  return argsort(high + n.random().to(wide) * 0x1p-24, 0, false, high.size(0));
}

} // namespace

void addOrdered(Lowerings &table) {
  table["aten.cumsum"] = {[](const Node &n) -> Results {
    auto [x, axis] = along(n, n.arithmetic());
    return cumulativeSum(x, axis);
  }};
  table["aten.cumprod"] = {[](const Node &n) -> Results {
    auto [x, axis] = along(n, n.arithmetic());
    return scanByDoubling(x, axis, std::multiplies());
  }};
  table["aten.logcumsumexp"] = {[](const Node &n) -> Results {
    auto [x, axis] = along(n, n.arithmetic());
    return scanByDoubling(x, axis, logAddExp);
  }};
  table["aten.cummax"] = {runningExtreme<true>};
  table["aten.cummin"] = {runningExtreme<false>};
  table["aten.prod"] = {product};
  table["aten.sort"] = table["aten.topk"] = {sorted};
  table["aten.randperm"] = {permutation};
}

} // namespace mlir::ssm
