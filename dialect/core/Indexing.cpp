#include "dialect/core/Indexing.h"

namespace mlir::ssm {

static void accumulate(AffineExpr expr, int64_t factor, Strided &sum) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    sum.offset += factor * constant.getValue();
  } else if (auto axis = dyn_cast<AffineDimExpr>(expr)) {
    sum.strides[axis.getPosition()] += factor;
  } else if (auto binary = cast<AffineBinaryOpExpr>(expr); expr.getKind() == AffineExprKind::Add) {
    accumulate(binary.getLHS(), factor, sum);
    accumulate(binary.getRHS(), factor, sum);
  } else {
    accumulate(binary.getLHS(), factor * cast<AffineConstantExpr>(binary.getRHS()).getValue(), sum);
  }
}

Strided Strided::through(AffineMap map) const {
  Strided sum{offset, Strides(map.getNumDims())};
  for (auto [index, stride] : llvm::zip_equal(map.getResults(), strides))
    accumulate(index, stride, sum);
  return sum;
}

AffineMap followAxes(MLIRContext *context, ArrayRef<int64_t> space, ArrayRef<int64_t> axes) {
  auto results = llvm::map_to_vector(axes, [&](int64_t axis) {
    return axis < 0 || space[axis] == 1 ? getAffineConstantExpr(0, context)
                                        : getAffineDimExpr(axis, context);
  });
  return AffineMap::get(space.size(), 0, results, context);
}

AffineMap ownIndex(Value value) {
  return followAxes(value.getContext(), shapeOf(value), allAxes(rankOf(value)));
}

AffineMap indexWithout(Value value, int64_t axis, int64_t index) {
  Shape space = without(shapeOf(value), axis);
  AffineMap own = followAxes(value.getContext(), space, allAxes(space.size()));
  return own.insertResult(getAffineConstantExpr(index, value.getContext()), axis);
}

Axes axesFollowed(AffineMap map) {
  return llvm::map_to_vector(map.getResults(), [](AffineExpr index) -> int64_t {
    auto axis = dyn_cast<AffineDimExpr>(index);
    return axis ? int64_t(axis.getPosition()) : -1;
  });
}

AffineMap chainMaps(AffineMap first, AffineMap second) {
  return simplifyAffineMap(second.compose(first));
}

} // namespace mlir::ssm
