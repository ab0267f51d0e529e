#include "dialect/ops/Match.h"

namespace mlir::ssm {

Embedded::Embedded(Value start, ArrayRef<int64_t> startAxes) : value(start), axes(startAxes) {
  while (auto arrange = as<ArrangeOp>()) {
    axes = picked(axes, arrange.getAxes());
    value = arrange.getSource();
  }
  for (auto [axis, size] : llvm::zip_equal(axes, shapeOf(value)))
    if (size == 1 || as<ConstantOp>())
      axis = -1;
}

Term Embedded::arranged(OpSite site, ArrayRef<int64_t> from, ArrayRef<Extent> shape) const {
  if (auto constant = as<ConstantOp>())
    return site.remake(constant, {}, shape, elementOf(value));
  return site(value).arrange(positionsOf(from, axes), shape);
}

SmallVector<Embedded> factorsOf(const Embedded &product) {
  constexpr size_t mostFactors = 8; // Repeated squaring would otherwise double them at each step.
  SmallVector<Embedded> factors{product};
  for (size_t i = 0; i < factors.size();) {
    if (factors[i].as<MulOp>() && factors.size() < mostFactors) {
      factors.push_back(factors[i].operand(1));
      factors[i] = factors[i].operand(0);
    } else {
      ++i;
    }
  }
  return factors;
}

std::optional<SumOfProducts> SumOfProducts::of(Operation *op) {
  if (auto sum = dyn_cast<SumOp>(op); sum && sum.getAxes().size() == 1 && isInexact(elementOf(sum)))
    return SumOfProducts{op, factorsOf(Embedded(sum.getSource())), Shape(shapeOf(sum.getSource())),
                         sum.getAxes()[0]};
  auto product = dyn_cast<ContractOp>(op);
  if (!product || int64_t(product.labelSizes().size()) != rankOf(product) + 1 ||
      isHalf(elementOf(product.getLhs())))
    return std::nullopt;
  SmallVector<Embedded> factors = factorsOf({product.getLhs(), product.getLhsLabels()});
  factors.append(factorsOf({product.getRhs(), product.getRhsLabels()}));
  return SumOfProducts{op, factors, product.labelSizes(), rankOf(product)};
}

Axes SumOfProducts::resultAxes(ArrayRef<int64_t> axes) const {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return axis - (summed < axis); });
}

Location raisedLocation(Operation *op, StringRef name) {
  Origin origin = Origin::of(op->getLoc());
  origin.op = name;
  return origin.location(op->getContext());
}

} // namespace mlir::ssm
