#include "dialect/core/Indexing.h"

namespace mlir::ssm {

static Extent extentOf(AffineExpr term) {
  auto symbol = dyn_cast<AffineSymbolExpr>(term);
  return symbol ? Extent::atPlace(symbol.getPosition())
                : Extent(cast<AffineConstantExpr>(term).getValue());
}

static void accumulate(AffineExpr expr, Extent factor, Strided &sum) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (auto axis = dyn_cast<AffineDimExpr>(expr)) {
    sum.strides[axis.getPosition()] += factor;
  } else if (!binary) {
    sum.offset += factor * extentOf(expr);
  } else if (expr.getKind() == AffineExprKind::Add) {
    accumulate(binary.getLHS(), factor, sum);
    accumulate(binary.getRHS(), factor, sum);
  } else {
    accumulate(binary.getLHS(), factor * extentOf(binary.getRHS()), sum);
  }
}

AffineMap linearMap(MLIRContext *context, int64_t rank, ArrayRef<Strided> positions) {
  unsigned symbols = 0;
  auto termOf = [&](Extent extent) {
    if (!extent.isSymbolic())
      return getAffineConstantExpr(extent.stored(), context);
    symbols = std::max(symbols, extent.place() + 1);
    return getAffineSymbolExpr(extent.place(), context);
  };
  auto results = llvm::map_to_vector(positions, [&](const Strided &position) {
    AffineExpr sum = termOf(0);
    for (auto [axis, stride] : llvm::enumerate(position.strides))
      if (stride.stored() != 0)
        sum = sum + getAffineDimExpr(axis, context) * termOf(stride);
    return sum + termOf(position.offset);
  });
  return AffineMap::get(rank, symbols, results, context);
}

SmallVector<Strided> positionsOf(AffineMap map) {
  SmallVector<Strided> positions(map.getNumResults(), {0, Strides(map.getNumDims())});
  for (auto [index, position] : llvm::zip_equal(map.getResults(), positions))
    accumulate(index, 1, position);
  return positions;
}

Strided Strided::through(AffineMap map) const {
  Strided sum{offset, Strides(map.getNumDims())};
  for (auto [index, stride] : llvm::zip_equal(map.getResults(), strides))
    accumulate(index, stride, sum);
  return sum;
}

AffineMap followAxes(MLIRContext *context, ArrayRef<Extent> space, ArrayRef<int64_t> axes) {
  auto results = llvm::map_to_vector(axes, [&](int64_t axis) {
    return axis < 0 || space[axis] == 1 ? getAffineConstantExpr(0, context)
                                        : getAffineDimExpr(axis, context);
  });
  return AffineMap::get(space.size(), 0, results, context);
}

AffineMap ownIndex(Value value) {
  return followAxes(value.getContext(), shapeOf(value), allAxes(rankOf(value)));
}

AffineMap indexWithout(Value value, int64_t axis, Extent index) {
  Shape space = without(shapeOf(value), axis);
  auto positions = positionsOf(followAxes(value.getContext(), space, allAxes(space.size())));
  positions.insert(positions.begin() + axis, {index, Strides(space.size())});
  return linearMap(value.getContext(), int64_t(space.size()), positions);
}

Axes axesFollowed(AffineMap map) {
  return llvm::map_to_vector(map.getResults(), [](AffineExpr index) -> int64_t {
    auto axis = dyn_cast<AffineDimExpr>(index);
    return axis ? int64_t(axis.getPosition()) : -1;
  });
}

AffineMap chainMaps(AffineMap first, AffineMap second) {
  SmallVector<Strided> positions = positionsOf(second);
  for (Strided &position : positions)
    position = position.through(first);
  return linearMap(first.getContext(), first.getNumDims(), positions);
}

} // namespace mlir::ssm
