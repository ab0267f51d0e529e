// A fusion root is a value that is computed once, by one launch. Every other value is a view or
// some cheap arithmetic, which each root that uses it computes again. A root is stored only if
// something outside its own launch reads it.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// A root, and the map from some index space to the element of it that is read.
using Read = std::pair<Value, AffineMap>;

/// The operands of `op` that should not be stored. See `FusionRules::hasLargeOperands`.
OperandRange largeOperandsOf(Operation *op);

class FusionRoots {
public:
  void insert(Value value) { roots.insert(value); }
  void erase(Value value) { roots.erase(value); }
  bool has(Value value) const { return isa<BlockArgument>(value) || roots.contains(value); }

  /// The expression that computes some values from roots.
  struct Tree {
    SmallVector<Read> leaves; ///< The maps start from the indices of those values.
    /// The leaves that a gather reads. Their maps leave out the gathered axis.
    SmallVector<Value, 1> gathered;
    unsigned cost = 0, size = 0;
  };
  /// An op, and the map to its elements, or to those that it reduces. Null stands for their own.
  using User = std::pair<Operation *, AffineMap>;
  Tree treeOf(ValueRange values) const { return expand(values, {}); }
  Tree operandsOf(Operation *op) const { return expand({}, User(op, {})); }
  /// The cost and the size include those of the elementwise users.
  Tree operandsOf(ArrayRef<User> users) const;

private:
  Tree expand(ValueRange values, ArrayRef<User> users) const;

  DenseSet<Value> roots;
};

/// Whether a stage can compute an element of the op's result from the same element of its first
/// operand.
inline bool isElementwise(Operation *op) { return isa_and_present<Pointwise, GatherOp>(op); }

/// Whether `op` is a view whose indices are linear, so that a kernel can read through it.
inline bool isLinearView(Operation *op) {
  auto view = dyn_cast_if_present<Reindexing>(op);
  return view && view.sourceIndex();
}

/// Any other reshape shares the memory of its operand, which must be row-major.
inline bool isAliasingReshape(Operation *op) {
  return isa_and_present<ReshapeOp>(op) && !isLinearView(op);
}

/// Where a gather's source is read from at `index`, before the gather's own index is added.
AffineMap lineStart(GatherOp op, AffineMap index);

/// Whether `index` changes along every axis of `space`.
bool spans(AffineMap index, ArrayRef<Extent> space);

} // namespace mlir::ssm
