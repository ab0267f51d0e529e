#include "dialect/ops/modal/DiagonalSystem.h"

namespace mlir::ssm {
namespace {

/// select(iota == 0, gain, 0), as FoldSkipIntoFilter leaves it.
bool isTapAtLagZero(const Embedded &term, int64_t time) {
  if (!term.as<SelectOp>() || constantOf(term.operand(2).value) != Scalar(0) ||
      term.operand(1).variesAlong(time))
    return false;
  Embedded condition = term.operand(0);
  return condition.as<EqualOp>() && condition.operand(0).as<IotaOp>() &&
         condition.operand(0).variesAlong(time) &&
         constantOf(condition.operand(1).value) == Scalar(0);
}

} // namespace

std::optional<DiagonalSystem> DiagonalSystem::of(LongConvOp conv) {
  DiagonalSystem system(conv.getK());
  if (conv.getOffset() != 0 || shapeOf(conv.getU()) != shapeOf(conv) ||
      shapeOf(conv.getK()).back() < shapeOf(conv).back() ||
      failed(system.takeTerm(Embedded(conv.getK()))) || !system.kernel)
    return std::nullopt;
  return system;
}

LogicalResult DiagonalSystem::takeTerm(const Embedded &term) {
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

int64_t DiagonalSystem::modes() const {
  return shapeOf(kernel->as<VandermondeOp>().getX()).drop_back().back();
}

DiagonalSystem::Parameters DiagonalSystem::build(OpSite site) const {
  // The modes take the place of time.
  int64_t time = rankOf(filter) - 1;
  Axes axes = allAxes(time + 1);
  Shape shape = resized(shapeOf(filter), time, modes());
  auto op = kernel->as<VandermondeOp>();
  Parameters made{asComplex(site(op.getV())).arrange(kernel->axes, shape),
                  asComplex(site(op.getX())).arrange(kernel->axes, shape),
                  site.constant(resized(shape, time, 1), elementOf(op.getX()), 0)};
  for (const Embedded &scale : scales)
    made.v = made.v * scale.arranged(site, axes, shape).to(made.v.element());
  for (const Embedded &skip : skips)
    made.skip = made.skip + skip.arranged(site, axes, made.skip.shape()).to(made.skip.element());
  return made;
}

} // namespace mlir::ssm
