// Finds the values that must be stored whatever is fused, some in a given place or layout.
#pragma once

#include "dialect/launch/FusionRoots.h"
#include "passes/group/Clusters.h"

namespace mlir::ssm {

struct Placement {
  std::optional<Strides> strides;
  /// The use by a return or a concat. The value is computed directly in the memory of that.
  OpOperand *destination = nullptr;
};

class Placements {
public:
  /// Inserts a copy wherever a value cannot meet a requirement itself. With `splitProducts`, a
  /// product that is used only through a few equal slices gives those as pieces, as a GLU needs.
  Placements(func::FuncOp function, const Clusters &clusters, bool splitProducts);

  bool has(Value value) const { return placements.contains(value); }
  const DenseMap<Value, Placement> &all() const { return placements; }

  /// The slices that the kernel of `op` gives in place of its result, in order. There may be none.
  SmallVector<SliceOp> piecesOf(Operation *op) const { return slices.lookup(op); }
  bool isResultPiece(Value value) const;

private:
  void require(OpOperand &use, Placement wanted);
  void requireOperands(Operation *op);

  DenseMap<Value, Placement> placements;
  DenseMap<Operation *, SmallVector<SliceOp>> slices;
};

} // namespace mlir::ssm
