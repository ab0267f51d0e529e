// Helpers for raising patterns, which must match a value however it was permuted or broadcast.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// A value, seen within a larger index space. Its dimension `i` runs along axis `axes[i]` of that
/// space. An entry is -1 if the value does not vary along that dimension.
struct Embedded {
  Embedded(Value value, ArrayRef<int64_t> axes);
  /// In the space of its own dimensions.
  explicit Embedded(Value value) : Embedded(value, allAxes(rankOf(value))) {}

  template <class Op>
  Op as() const {
    return value.getDefiningOp<Op>();
  }
  /// An operand of the pointwise op that defines this value.
  Embedded operand(unsigned index) const {
    return {value.getDefiningOp()->getOperand(index), axes};
  }
  bool variesAlong(int64_t axis) const { return llvm::is_contained(axes, axis); }

  /// The value in another space, whose axis `j` is this one's `from[j]`.
  Term arranged(OpSite site, ArrayRef<int64_t> from, ArrayRef<Extent> shape) const;

  bool operator==(const Embedded &) const = default;

  Value value; ///< Never the result of an arrange.
  Axes axes;
};

/// The leaves of a tree of multiplications.
SmallVector<Embedded> factorsOf(const Embedded &product);

/// The location of `op`, with `name` as the op's name. Reports then show the op that replaces it.
Location raisedLocation(Operation *op, StringRef name);

inline bool anyVariesAlong(ArrayRef<Embedded> values, int64_t axis) {
  return llvm::any_of(values, [&](const Embedded &x) { return x.variesAlong(axis); });
}

/// The result of `op` is the product of `factors` over `space`, summed along the axis `summed`.
struct SumOfProducts {
  Operation *op;
  SmallVector<Embedded> factors;
  Shape space;
  int64_t summed;

  /// Matches an `ssm.sum` or `ssm.contract` over one axis, unless it is in half precision.
  static std::optional<SumOfProducts> of(Operation *op);

  Shape sizesOf(ArrayRef<int64_t> axes) const { return picked(space, axes); }
  /// The axes of the result that are these of the space.
  Axes resultAxes(ArrayRef<int64_t> axes) const;
};

} // namespace mlir::ssm
