// Linear maps between index spaces. A dimension of size one always has the index zero, so that
// two maps which reach the same elements are equal.
#pragma once

#include "dialect/core/Types.h"

#include "mlir/IR/AffineMap.h"

namespace mlir::ssm {

/// The position offset + sum_i strides[i] * index[i].
struct Strided {
  int64_t offset = 0;
  Strides strides;

  /// The same position, as a function of the indices that `map` takes.
  Strided through(AffineMap map) const;
};

/// The map from an index of `space` to one whose component `i` is component `axes[i]`, or zero for
/// -1.
AffineMap followAxes(MLIRContext *context, ArrayRef<int64_t> space, ArrayRef<int64_t> axes);

/// The map from a value's index space to itself.
AffineMap ownIndex(Value value);

/// From the index space of `value` without `axis`, to its elements at `index` along that axis.
AffineMap indexWithout(Value value, int64_t axis, int64_t index);

/// For each result of `map`, the input axis that it equals, or -1 if it is any other expression.
Axes axesFollowed(AffineMap map);

/// `first`, then `second`, in canonical form.
AffineMap chainMaps(AffineMap first, AffineMap second);

/// Calls `visit` with the positions of each element of `shape`, in row-major order.
template <size_t N, class Visit>
void forEachElement(ArrayRef<int64_t> shape, const std::array<Strided, N> &positions, Visit visit) {
  std::array<int64_t, N> at;
  for (size_t p = 0; p < N; ++p)
    at[p] = positions[p].offset;
  SmallVector<int64_t> index(shape.size());
  for (int64_t left = countOf(shape); left > 0; --left) {
    std::apply(visit, at);
    for (size_t axis = shape.size(); axis-- > 0;) {
      bool carries = ++index[axis] == shape[axis];
      for (size_t p = 0; p < N; ++p)
        at[p] += positions[p].strides[axis] * (carries ? 1 - shape[axis] : 1);
      if (!carries)
        break;
      index[axis] = 0;
    }
  }
}

/// The row-major position in `value` of the element that `map` gives.
inline Strided rowMajor(Value value, AffineMap map) {
  return Strided{0, denseStrides(shapeOf(value))}.through(map);
}

} // namespace mlir::ssm
