// A node is a value that is computed once. Every other value, a view or some cheap arithmetic, is
// computed again by each node that uses it. Whether a node reaches memory depends on the groups.
#pragma once

#include "passes/fuse/Pins.h"

namespace mlir::ssm {

/// A node, and the element of it that each point of some index space reads.
using Read = std::pair<Value, AffineMap>;

class Nodes {
public:
  /// Without `inlines`, every op that computes anything is a node.
  Nodes(func::FuncOp function, const Pins &pins, bool inlines);

  bool has(Value value) const { return isa<BlockArgument>(value) || nodes.contains(value); }

  struct Tree {
    SmallVector<Read> leaves; ///< As functions of the values' own indices.
    /// The leaves that a gather reads, at places that their indices give only in part.
    SmallVector<Value, 1> gathered;
    unsigned cost = 0, size = 0;
  };
  /// The nodes that `values` come from.
  SmallVector<Read> reads(ValueRange values) const { return treeOf(values, nullptr).leaves; }
  /// The same for the operands of `op`.
  Tree operandsOf(Operation *op) const { return treeOf({}, op); }

private:
  Tree treeOf(ValueRange values, Operation *user) const;
  bool paysToKeep(Operation *op, const Pins &pins) const;

  DenseSet<Value> nodes;
};

/// Whether a stage can compute an element of the op's result from the same element of its first
/// operand.
inline bool isElementwise(Operation *op) { return isa_and_present<Pointwise, GatherOp>(op); }

/// Where a gather's source is read from at `index`, before the gather's own index is added.
AffineMap lineStart(GatherOp op, AffineMap index);

/// Whether `index` changes along every axis of `space`.
bool spans(AffineMap index, ArrayRef<int64_t> space);

} // namespace mlir::ssm
