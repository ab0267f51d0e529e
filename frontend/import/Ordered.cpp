// ATen ops whose results depend on the order of elements along an axis: scans, products and sorts.

#include "dialect/ops/index/PairwiseScan.h"
#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

Results runningProduct(const Node &n) {
  auto [x, axis] = n.along(n.tensor().to(n.arithmetic()));
  if (!isComplex(x))
    return cumulativeProduct(x, axis);
  auto multiply = [](const Tuple &a, const Tuple &b) { return Tuple{a[0] * b[0]}; };
  // In doubles, products of float32 numbers cannot overflow early.
  return pairwiseScan({x.to(inDoubles(x.element()))}, axis, multiply)[0];
}

/// Among equal extremes the last wins, and only it gets a gradient.
template <bool Largest>
Results runningExtreme(const Node &n) {
  auto [x, axis] = n.along(n.tensor().to(n.arithmetic()));
  Term key = detach(x).widened();
  if (!Largest) // The most negative integer has no negation.
    key = isInexact(key.element()) ? -key : ~key;
  Term leads = equal(key, runningMaximum(key, axis)) | isNan(key);
  Term index = runningMaximum(select(leads, x.site.iota(x.shape(), axis), 0), axis);
  return {gather(x, index, axis), index};
}

/// The largest exponent for which a power of two and its reciprocal are both normal doubles.
constexpr double widestExponent = 1022;

Term withinDoubles(Term exponent) {
  return minimum(maximum(exponent, -widestExponent), widestExponent);
}

/// The power of two nearest to each magnitude, as an exponent; zero if there is none.
Term exponentOf(Term x) {
  Term exponent = apply<RoundOp>(apply<Log2Op>(abs(detach(x))));
  return select(abs(exponent) < INFINITY, withinDoubles(exponent), 0);
}

/// Multiplies the two halves until one element is left. That is not eager's order, so powers of
/// two are set aside whenever the next round could overflow.
Results product(const Node &n) {
  auto [x, axis] = n.alongOrFlat(n.tensor().to(n.arithmetic()));
  // A bound on the size of the factors' exponents, which each round doubles.
  double reach = partType(x.element()).isF64() ? widestExponent : 150;
  x = x.to(inDoubles(x.element()));
  if (Extent size = x.size(axis); size.isSymbolic()) { // Ones fill it up to a power of two.
    Term places = n.site.iota(int64_t(1) << log2Ceiling(size), 0), all = gather(x, places, axis);
    x = select((places < places.likeRuntime(size)).arrange(axis, all.shape()), all, 1);
  }
  Term setAside;
  for (; x.size(axis) > 1; reach *= 2) {
    if (isInexact(x.element()) && 2 * reach > widestExponent) {
      Term exponents = exponentOf(x), sum = exponents.sum(axis);
      x = x * apply<Exp2Op>(-exponents).to(x.element());
      setAside = setAside ? setAside + sum : sum;
      reach = 2;
    }
    Extent half = x.size(axis) / 2, rest = x.size(axis) - half;
    x = x.slice(axis, 0, rest) * x.slice(axis, rest, half).pad(axis, 0, rest - half, 1);
  }
  if (!setAside)
    return x;
  Term first = withinDoubles(setAside), second = withinDoubles(setAside - first);
  return x.pick(axis, 0) * apply<Exp2Op>(first).to(x.element()) *
         apply<Exp2Op>(second).to(x.element());
}

Results sorted(const Node &n) {
  auto [x, axis] = n.along(n.tensor());
  Extent count = n.has("k") ? n.bounded(n.arg("k").extent()) : x.size(axis);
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
    auto [x, axis] = n.along(n.tensor().to(n.arithmetic()));
    return cumulativeSum(x, axis);
  }};
  table["aten.cumprod"] = {runningProduct};
  table["aten.logcumsumexp"] = {[](const Node &n) -> Results {
    auto [x, axis] = n.along(n.tensor().to(n.arithmetic()));
    return x.size(axis) == 1 ? x : x.site.infer<LogCumSumExpOp>(x, axis);
  }};
  table["aten.cummax"] = {runningExtreme<true>};
  table["aten.cummin"] = {runningExtreme<false>};
  table["aten.prod"] = {product};
  table["aten.sort"] = table["aten.topk"] = {sorted};
  table["aten.randperm"] = {permutation};
}

} // namespace mlir::ssm::importer
