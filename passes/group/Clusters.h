// The ops of a function that are fused with their producers, through the interface FusesProducers.
#pragma once

#include "dialect/launch/FusionRoots.h"

namespace mlir::ssm {

struct Clusters {
  /// Rewrites the function, as `FusesProducers::formClusters` describes.
  Clusters(func::FuncOp function, ssmc::Target target, bool fuse);

  /// The cluster whose first result is `op`, if there is one.
  const Cluster *anchoredAt(Operation *op) const {
    auto found = byAnchor.find(op);
    return found == byAnchor.end() ? nullptr : &found->second;
  }
  /// Whether `op` is computed only inside the kernel of a cluster.
  bool isProducer(Operation *op) const { return producers.contains(op); }
  /// The roots that the kernel of `anchor` reads for its operands, or for those of its cluster.
  SmallVector<Read> readsOf(Operation *anchor, const FusionRoots &roots) const;

  DenseMap<Operation *, Cluster> byAnchor;
  DenseSet<Operation *> producers;
};

} // namespace mlir::ssm
