// The rules of ssm.logcumsumexp.

#include "dialect/Ops.h"

namespace mlir::ssm {

LogicalResult LogCumSumExpOp::verify() {
  if (!hasAxis(getSource(), getAxis()))
    return emitOpError("has no axis ") << getAxis();
  return success();
}

SmallVector<Elements> LogCumSumExpOp::evaluate(Operands operands) {
  ArrayRef<Extent> shape = shapeOf(getSource());
  int64_t inner = countOf(shape.drop_front(getAxis() + 1));
  Elements result(operands[0], operands[0] + countOf(shape));
  for (int64_t at = 0; at < countOf(shape); ++at)
    if (at / inner % shape[getAxis()] > 0) {
      double a = result[at - inner].real(), b = result[at].real();
      double shift = std::isinf(std::max(a, b)) ? 0 : std::max(a, b);
      result[at] = std::log(std::exp(a - shift) + std::exp(b - shift)) + shift;
    }
  return {result};
}

/// With the running maximum m, the sums s[t] = sum over i <= t of exp(x[i] - m[t]) cannot overflow,
/// and s[t] = exp(m[t - 1] - m[t]) s[t - 1] + exp(x[t] - m[t]). Where m is not finite, nothing is
/// rescaled, so that a later infinity or NaN does not reach the gradients of earlier steps.
SmallVector<Term> LogCumSumExpOp::decompose(OpSite site) {
  int64_t axis = getAxis();
  Type wide = site.builder->getF64Type(); // As for any other running sum.
  Term x = site(getSource()), largest = runningMaximum(detach(x), axis);
  Term finite = abs(largest) < INFINITY, shift = select(finite, largest, 0);
  Term rise = select(finite, largest - largest.pad(axis, 1, -1, -INFINITY), 0);
  Term sums =
      site.infer<LinearScanOp>(exp(-rise.to(wide)), exp(x - shift).to(wide),
                               site.constant(without(x.shape(), axis), wide, 0), getAxis(), false);
  return {log(sums.to(x.element())) + shift};
}

} // namespace mlir::ssm
