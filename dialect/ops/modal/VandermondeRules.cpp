// The rules of vandermonde and vandermonde_adjoint, which are each other's derivatives.

#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

LogicalResult verifyModes(Operation *op, Value modes, Value signal) {
  if (rankOf(modes) < 2 || rankOf(signal) < 1 || shapeOf(modes).back() != 2 ||
      shapeOf(modes).drop_back(2) != shapeOf(signal).drop_back())
    return op->emitOpError("needs modes [..., N, 2] and a signal [..., L]");
  return success();
}

/// Calls `visit(mode, sample, exp(x[mode] * l))` for every mode and sample of every row.
template <class Visit>
void forEachPower(Value modes, const Scalar *x, Value signal, Visit visit) {
  int64_t count = shapeOf(modes).drop_back().back(), length = shapeOf(signal).back();
  for (auto [mode, rate] : llvm::enumerate(joinPairs(x, countOf(modes) / 2)))
    for (int64_t l = 0; l < length; ++l)
      visit(mode, mode / count * length + l, std::exp(rate * double(l)));
}

} // namespace

Term project(Term signal, Value x) {
  return asComplex(signal.site.infer<VandermondeAdjointOp>(signal, x));
}

Term vandermonde(Term v, Value x, Extent length, Type element) {
  return v.site.make<VandermondeOp>(resized(v.shape(), v.rank() - 1, length), element, asReal(v),
                                    x);
}

Term timesStep(Term signal) {
  return signal * signal.site.iota(signal.shape(), signal.rank() - 1).to(signal.element());
}

LogicalResult VandermondeOp::verify() { return verifyModes(*this, getX(), *this); }

Elements VandermondeOp::evaluate(Operands operands) {
  Elements v = joinPairs(operands[0], countOf(getV()) / 2), result(countOf(*this));
  forEachPower(getX(), operands[1], *this, [&](size_t mode, size_t sample, Scalar power) {
    result[sample] += (v[mode] * power).real();
  });
  return result;
}

Value VandermondeOp::pullBack(unsigned operand, Term g) {
  if (operand == 0)
    return asReal(conj(project(g, getX())));
  return asReal(conj(asComplex(g.site(getV())) * project(timesStep(g), getX())));
}

LogicalResult VandermondeAdjointOp::verify() { return verifyModes(*this, getX(), getSignal()); }

Elements VandermondeAdjointOp::evaluate(Operands operands) {
  Elements sums(countOf(*this) / 2);
  forEachPower(getX(), operands[1], getSignal(), [&](size_t mode, size_t sample, Scalar power) {
    sums[mode] += operands[0][sample].real() * power;
  });
  return splitPairs(sums);
}

Value VandermondeAdjointOp::pullBack(unsigned operand, Term g) {
  Term signal = g.site(getSignal());
  if (operand == 0)
    return vandermonde(conj(asComplex(g)), getX(), signal.size(-1), signal.element());
  return asReal(gradMul(asComplex(g), project(timesStep(signal), getX())));
}

} // namespace mlir::ssm
