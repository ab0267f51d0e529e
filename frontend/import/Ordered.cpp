// ATen ops whose results depend on the order of elements along an axis: scans, products and sorts.

#include "dialect/ops/index/PairwiseScan.h"
#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// `self` with at least one axis, and the axis that `dim` names.
std::pair<Term, int64_t> along(const Node &n, Type element) {
  Term x = n.tensor().to(element);
  x = x.rank() == 0 ? x.reshape(1) : x;
  return {x, n.axis("dim", x.rank())};
}

/// The type in which products are formed, so that those of float32 numbers cannot overflow early.
Type productType(Type element) {
  Type wide = Float64Type::get(element.getContext());
  if (!isInexact(element))
    return element;
  return isa<ComplexType>(element) ? ComplexType::get(wide) : wide;
}

Results runningProduct(const Node &n) {
  auto [x, axis] = along(n, n.arithmetic());
  if (!isComplex(x))
    return cumulativeProduct(x, axis);
  auto multiply = [](const Tuple &a, const Tuple &b) { return Tuple{a[0] * b[0]}; };
  return pairwiseScan({x.to(productType(x.element()))}, axis, multiply)[0];
}

Tuple logAddExp(const Tuple &a, const Tuple &b) {
  Term larger = detach(maximum(a[0], b[0]));
  Term shift = select(equal(abs(larger), INFINITY), 0, larger);
  return {log(exp(a[0] - shift) + exp(b[0] - shift)) + shift};
}

/// Among equal extremes the last wins, and only it gets a gradient.
template <bool Largest>
Results runningExtreme(const Node &n) {
  auto [x, axis] = along(n, n.arithmetic());
  Term key = detach(x).to(accumulatorType(x.element()));
  if (!Largest) // The most negative integer has no negation.
    key = isInexact(key.element()) ? -key : ~key;
  Term leads = equal(key, runningMaximum(key, axis)) | ~equal(key, key);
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
  Term x = n.tensor().to(n.arithmetic());
  int64_t axis = 0;
  if (n.has("dim") && x.rank() > 0)
    axis = n.axis("dim", x.rank());
  else
    x = x.reshape(countOf(x));
  // A bound on the size of the factors' exponents, which each round doubles.
  double reach = partType(x.element()).isF64() ? widestExponent : 150;
  x = x.to(productType(x.element()));
  Term setAside;
  for (; x.size(axis) > 1; reach *= 2) {
    if (isInexact(x.element()) && 2 * reach > widestExponent) {
      Term exponents = exponentOf(x), sum = exponents.sum(axis);
      x = x * apply<Exp2Op>(-exponents).to(x.element());
      setAside = setAside ? setAside + sum : sum;
      reach = 2;
    }
    int64_t half = x.size(axis) / 2, rest = x.size(axis) - half;
    x = x.slice(axis, 0, rest) * x.slice(axis, rest, half).pad(axis, 0, rest - half, 1);
  }
  if (!setAside)
    return x;
  Term first = withinDoubles(setAside), second = withinDoubles(setAside - first);
  return x.pick(axis, 0) * apply<Exp2Op>(first).to(x.element()) *
         apply<Exp2Op>(second).to(x.element());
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
  table["aten.cumprod"] = {runningProduct};
  table["aten.logcumsumexp"] = {[](const Node &n) -> Results {
    auto [x, axis] = along(n, n.arithmetic());
    return pairwiseScan({x}, axis, logAddExp)[0];
  }};
  table["aten.cummax"] = {runningExtreme<true>};
  table["aten.cummin"] = {runningExtreme<false>};
  table["aten.prod"] = {product};
  table["aten.sort"] = table["aten.topk"] = {sorted};
  table["aten.randperm"] = {permutation};
}

} // namespace mlir::ssm::importer
