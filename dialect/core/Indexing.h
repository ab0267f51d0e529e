// Linear maps between index spaces. A dimension of size one always has the index zero, so that
// two maps which reach the same elements are equal.
#pragma once

#include "dialect/core/Types.h"

#include "mlir/IR/AffineMap.h"

namespace mlir::ssm {

/// The position offset + sum_i strides[i] * index[i].
struct Strided {
  Extent offset = 0;
  Strides strides;

  /// The same position, as a function of the indices that `map` takes.
  Strided through(AffineMap map) const;
};

/// The map from an index of rank `rank` to these positions. Equal positions give equal maps. Symbol
/// `i` of a map stands for the symbolic extent at place `i`.
AffineMap linearMap(MLIRContext *context, int64_t rank, ArrayRef<Strided> positions);

/// The inverse of `linearMap`.
SmallVector<Strided> positionsOf(AffineMap map);

/// The map from an index of `space` to one whose component `i` is component `axes[i]`, or zero for
/// -1.
AffineMap followAxes(MLIRContext *context, ArrayRef<Extent> space, ArrayRef<int64_t> axes);

/// The map from a value's index space to itself.
AffineMap ownIndex(Value value);

/// From the index space of `value` without `axis`, to its elements at `index` along that axis.
AffineMap indexWithout(Value value, int64_t axis, Extent index);

/// For each result of `map`, the input axis that it equals, or -1 if it is any other expression.
Axes axesFollowed(AffineMap map);

/// `first`, then `second`, in canonical form.
AffineMap chainMaps(AffineMap first, AffineMap second);

/// Calls `visit` with the positions of each element of `shape`, in row-major order.
template <size_t N, class Visit>
void forEachElement(ArrayRef<Extent> shape, const std::array<Strided, N> &positions, Visit visit) {
  std::array<int64_t, N> at;
  std::array<SmallVector<int64_t>, N> strides;
  for (size_t p = 0; p < N; ++p) {
    at[p] = positions[p].offset;
    strides[p].assign(positions[p].strides.begin(), positions[p].strides.end());
  }
  SmallVector<int64_t> sizes(shape.begin(), shape.end()), index(shape.size());
  for (int64_t left = countOf(shape); left > 0; --left) {
    std::apply(visit, at);
    for (size_t axis = sizes.size(); axis-- > 0;) {
      bool carries = ++index[axis] == sizes[axis];
      for (size_t p = 0; p < N; ++p)
        at[p] += strides[p][axis] * (carries ? 1 - sizes[axis] : 1);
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
