// ATen ops that make a tensor from nothing: fills, ranges and random draws.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

Term filled(const Node &n, Scalar number) {
  return n.site.constant(n.result().shape, n.arithmetic(), number);
}

/// Indices along one of the result's axes, as `element`.
Term indices(const Node &n, int64_t axis, Type element) {
  Shape shape = n.result().shape;
  return n.site.iota(shape, n.axis(axis, int64_t(shape.size()))).to(element);
}

Results arange(const Node &n) {
  Type element = n.result().element;
  auto is = [&](StringRef key, double usual) {
    return !n.has(key) || (!n.arg(key).isFormula() && n.real(key) == usual);
  };
  if (is("start", 0) && is("step", 1))
    return indices(n, 0, element);
  Type wide = isInexact(element) ? Type(n.site.builder->getF64Type()) : accumulatorType(element);
  Term steps = indices(n, 0, wide);
  return n.operand("start", wide) + (n.has("step") ? steps * n.operand("step", wide) : steps);
}

Results linspace(const Node &n) {
  Type wide = n.site.builder->getF64Type();
  if (isa<ComplexType>(n.result().element))
    wide = ComplexType::get(wide);
  Term steps = indices(n, 0, wide), start = n.operand("start", wide);
  Term gaps = steps.likeRuntime(larger(countOf(steps) - 1, 1));
  return start + (n.operand("end", wide) - start) * steps / gaps;
}

Results hannWindow(const Node &n) {
  Term steps = indices(n, 0, n.site.builder->getF64Type());
  Extent length = countOf(steps);
  if (length == 1)
    return filled(n, 1);
  bool periodic = n.flag("periodic", true);
  return 0.5 -
         0.5 * cos(steps * steps.likeRuntime(2 * llvm::numbers::pi / Real(length - !periodic)));
}

/// How far right of the main diagonal each element lies.
Term diagonalOffset(const Node &n) {
  Type index = n.site.builder->getI64Type();
  return indices(n, -1, index) - indices(n, -2, index);
}

Term chosenDiagonal(const Node &n) { return n.operand("diagonal", n.site.builder->getI64Type()); }

/// Draws have 24 bits. Keeping only those that the dtype holds stops them from rounding up to one.
Term uniform(const Node &n) {
  auto element = dyn_cast<FloatType>(n.result().element);
  if (!element)
    n.refuse("for this dtype", "draw real floats, and build the tensor from them");
  Term draws = n.random().to(n.arithmetic());
  double levels = std::ldexp(1, int(element.getFPMantissaWidth()));
  return isHalf(element) ? trunc(draws * levels) * (1 / levels) : draws;
}

/// By Box and Muller's transform. A complex normal has half of its variance in each part.
Term normal(const Node &n) {
  Type part = partType(n.arithmetic());
  Term square = -log(1 - n.random().to(part)), angle = 2 * llvm::numbers::pi * n.random().to(part);
  if (part == n.arithmetic())
    return sqrt(2 * square) * cos(angle);
  return complex(sqrt(square) * cos(angle), sqrt(square) * sin(angle));
}

/// Three draws fill a double, so ranges of up to 2^40 have no bias to speak of.
Results integers(const Node &n) {
  Type wide = n.site.builder->getF64Type();
  Term draws = n.random().to(wide);
  draws = draws + n.random().to(wide) * 0x1p-24;
  draws = draws + trunc(n.random().to(wide) * 32) * 0x1p-53;
  Real low = n.has("low") ? n.arg("low").real() : 0.0, range = n.arg("high").real() - low;
  n.require(0.0 < range, "a range with a number in it");
  Term count = draws.likeRuntime(range);
  // The factor gives the next double below the count.
  return minimum(trunc(draws * count), trunc(count * std::nextafter(1.0, 0))) +
         draws.likeRuntime(low);
}

Results bernoulli(const Node &n) {
  Term draws = n.random(), p = n.operand(n.has("p") ? "p" : "self", draws.element());
  if (std::optional<Scalar> number = constantOf(p); !number || !(std::abs(*number - 0.5) <= 0.5))
    n.check((p >= 0) & (p <= 1), "bernoulli is given a probability that is not between 0 and 1");
  return draws < p;
}

Results dropout(const Node &n) {
  double keep = n.flag("train", true) ? 1 - n.real("p") : 1;
  Term kept = n.random() < double(float(keep));
  return {n.operand("input") * (kept.to(n.arithmetic()) * (keep > 0 ? 1 / keep : 0)), kept};
}

} // namespace

void addCreation(Lowerings &table) {
  auto add = [&](ArrayRef<StringRef> names, auto build) { addAten(table, names, {build}); };
  // Uninitialised memory may hold anything, so it may hold zeros.
  add({"zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty",
       "empty_strided", "new_empty_strided", "empty_permuted"},
      LOWERING(filled(n, 0)));
  add({"ones", "ones_like", "new_ones"}, LOWERING(filled(n, 1)));
  add({"full", "full_like", "new_full"}, LOWERING(n.operand("fill_value")));
  add({"fill"}, LOWERING(n.operand("value")));
  add({"scalar_tensor"}, LOWERING(n.operand("s")));
  add({"arange"}, arange);
  add({"linspace"}, linspace);
  add({"hann_window"}, hannWindow);
  add({"eye"}, LOWERING(equal(diagonalOffset(n), 0)));
  add({"tril"}, LOWERING(select(diagonalOffset(n) <= chosenDiagonal(n), n.operand(), 0)));
  add({"triu"}, LOWERING(select(diagonalOffset(n) >= chosenDiagonal(n), n.operand(), 0)));

  add({"rand", "rand_like"}, LOWERING(uniform(n)));
  add({"uniform"}, LOWERING(n.real("from") + (n.real("to") - n.real("from")) * uniform(n)));
  add({"randn", "randn_like"}, LOWERING(normal(n)));
  // As in PyTorch, no gradient reaches the mean or the deviation.
  add({"normal"}, LOWERING(detach(n.operand("mean") + n.operand("std") * normal(n))));
  add({"randint", "randint_like"}, integers);
  add({"bernoulli"}, bernoulli);
  add({"native_dropout"}, dropout);
}

} // namespace mlir::ssm::importer
