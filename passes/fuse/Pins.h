// The values that must be in memory in a particular place or layout, whatever is fused.
#pragma once

#include "passes/fuse/Searches.h"

namespace mlir::ssm {

struct Pin {
  std::optional<Shape> strides;
  /// The operand of a return or of a concat, in whose memory the value lies.
  OpOperand *home = nullptr;
};

/// The strides in which forward left each saved value, by the name of its port.
using SavedStrides = llvm::StringMap<Shape>;

class Pins {
public:
  /// Inserts a copy wherever a value cannot meet a demand itself. With `splitProducts`, a product
  /// that is only used in a few equal slices makes those slices side by side, as a GLU needs. A
  /// Cauchy sum always makes its planes so.
  Pins(func::FuncOp function, const SavedStrides &saved, const Searches &searches,
       bool splitProducts);

  const Pin *find(Value value) const;

  /// The slices that `op` makes in place of its result, in order; empty if it is not split.
  ArrayRef<SliceOp> slicesOf(Operation *op) const;
  bool isSliceOfProduct(Value value) const;

  const Searches &searches;

private:
  bool isComputed(Value value) const;
  void claim(OpOperand &use, Pin wanted);
  void claimOperands(Operation *op);

  DenseMap<Value, Pin> pins;
  DenseMap<Operation *, SmallVector<SliceOp>> slices;
};

/// A view whose indices are linear, so that a kernel can read through it.
bool isLinearView(Operation *op);
/// A reshape that is not: it is another name for the memory of a row-major operand.
inline bool isRenaming(Operation *op) {
  return isa_and_present<ReshapeOp>(op) && !isLinearView(op);
}

} // namespace mlir::ssm
