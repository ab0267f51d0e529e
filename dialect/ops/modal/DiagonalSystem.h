// Recognises a long convolution that is a recurrence on a diagonal state.
#pragma once

#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {

/// select(iota == 0, gain, 0), as foldSkipIntoFilter leaves it.
inline bool isTapAtLagZero(const Embedded &term, int64_t time) {
  if (!term.as<SelectOp>() || !isZero(term.operand(2).value) || term.operand(1).variesAlong(time))
    return false;
  Embedded condition = term.operand(0);
  return condition.as<EqualOp>() && condition.operand(0).as<IotaOp>() &&
         condition.operand(0).variesAlong(time) && isZero(condition.operand(1).value);
}

/// A causal long convolution whose filter is a Vandermonde kernel: a diagonal SSM.
class DiagonalSystem {
public:
  /// Matches without building anything. The filter must be as long as the signal, because a
  /// recurrence cannot express a truncated one.
  static std::optional<DiagonalSystem> of(LongConvOp conv) {
    DiagonalSystem system(conv.getK());
    if (conv.getOffset() != 0 || shapeOf(conv.getU()) != shapeOf(conv) ||
        shapeOf(conv.getK()).back() < shapeOf(conv).back() ||
        failed(system.takeTerm(Embedded(conv.getK()))) || !system.kernel)
      return std::nullopt;
    return system;
  }

  Extent modes() const { return shapeOf(kernel->as<VandermondeOp>().getX()).drop_back().back(); }

  /// The operands v, x and skip of a diagonal_conv, but with `v` and `x` complex.
  std::array<Term, 3> build(OpSite site) const {
    // The modes take the place of time.
    int64_t time = rankOf(filter) - 1;
    Axes axes = allAxes(time + 1);
    Shape shape = resized(shapeOf(filter), time, modes());
    auto op = kernel->as<VandermondeOp>();
    Term v = asComplex(site(op.getV())).arrange(kernel->axes, shape);
    Term x = asComplex(site(op.getX())).arrange(kernel->axes, shape);
    Term skip = site.constant(resized(shape, time, 1), elementOf(op.getX()), 0);
    for (const Embedded &scale : scales)
      v = v * scale.arranged(site, axes, shape).to(v.element());
    for (const Embedded &gain : skips)
      skip = skip + gain.arranged(site, axes, skip.shape()).to(skip.element());
    return {v, x, skip};
  }

private:
  explicit DiagonalSystem(Value filter) : filter(filter) {}

  LogicalResult takeTerm(const Embedded &term) {
    int64_t time = rankOf(filter) - 1;
    if (term.as<AddOp>())
      return success(succeeded(takeTerm(term.operand(0))) && succeeded(takeTerm(term.operand(1))));
    if (isTapAtLagZero(term, time)) {
      skips.push_back(term.operand(1));
      return success();
    }
    if (kernel)
      return failure();
    for (const Embedded &factor : factorsOf(term)) {
      if (!factor.variesAlong(time))
        scales.push_back(factor);
      else if (!kernel && factor.as<VandermondeOp>() && factor.axes.back() == time)
        kernel = factor;
      else
        return failure();
    }
    return success(kernel.has_value());
  }

  Value filter;
  std::optional<Embedded> kernel;
  SmallVector<Embedded> scales, skips;
};

} // namespace mlir::ssm
