// A group is the nodes that one launch computes, over one index space.
#pragma once

#include "passes/fuse/Conditions.h"
#include "passes/fuse/Nodes.h"

#include <list>

namespace mlir::ssm {

struct Member {
  AffineMap index; ///< From the group's space to the node's elements.
  /// From the group's space to the elements of the node's operands. Differs for a reduction.
  AffineMap operandIndex;
  /// The pass over a row in which the node is made; for one that is `perRow`, the first that has
  /// it.
  unsigned phase = 0;
  bool perRow = false; ///< A total of a reduction, or arithmetic on totals.
  bool stored = false;
};

struct Group {
  /// The op whose template runs the group, with the other members as its epilogue. If null, the
  /// group is a loop over pointwise ops and reductions.
  Operation *anchor = nullptr;
  Value condition; ///< The gate without which no member is wanted, if there is one.
  Shape space;
  Shape reduced; ///< The axes that all of the group's reductions combine.
  unsigned phases = 1;
  llvm::MapVector<Value, Member> members;
  /// What the members, but not the anchor, read from outside, as functions of the space.
  SetVector<Read> reads;
};

/// The groups, each after all that it reads. Without `join`, each has one op.
std::list<Group> formGroups(func::FuncOp function, const Pins &pins, const Nodes &nodes,
                            const Conditions &conditions, bool join);

} // namespace mlir::ssm
