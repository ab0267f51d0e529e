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

  /// The nodes that `values` come from, as functions of the values' own indices.
  SmallVector<Read> reads(ValueRange values) const { return treeOf(values).leaves; }

private:
  struct Tree {
    SmallVector<Read> leaves;
    unsigned cost = 0, size = 0;
  };
  Tree treeOf(ValueRange values) const;
  bool paysToKeep(Pointwise op, const Pins &pins) const;

  DenseSet<Value> nodes;
};

/// Whether `index` changes along every axis of `space`.
bool spans(AffineMap index, ArrayRef<int64_t> space);

} // namespace mlir::ssm
