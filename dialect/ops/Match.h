// What the raising patterns share: seeing a value through the arranges around it.
#pragma once

#include "dialect/Ops.h"
#include "dialect/core/Origin.h"

namespace mlir::ssm {

/// A value within some larger index space: its dimension `i` runs along axis `axes[i]` of the
/// space, or if that is -1, has size one or is a constant's. It repeats along the other axes.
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
  Term arranged(OpSite site, ArrayRef<int64_t> from, ArrayRef<int64_t> shape) const;

  bool operator==(const Embedded &) const = default;

  Value value; ///< Never the result of an arrange.
  Shape axes;
};

/// The leaves of a tree of multiplications.
SmallVector<Embedded> factorsOf(const Embedded &product);

/// The place of `op` in the user's source, for the op called `name` that it is raised to.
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

  /// Of a sum or a product of tensors, in full precision and over one axis.
  static std::optional<SumOfProducts> of(Operation *op);

  Shape sizesOf(ArrayRef<int64_t> axes) const;
  /// The axes of the result that are these of the space.
  Shape resultAxes(ArrayRef<int64_t> axes) const;
};

} // namespace mlir::ssm
