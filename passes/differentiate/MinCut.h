#pragma once

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallVector.h"

#include <vector>

namespace mlir::ssm {

/// A flow network, solved by Edmonds and Karp's shortest augmenting paths.
class Network {
public:
  static constexpr unsigned source = 0, sink = 1;
  static constexpr int64_t unlimited = INT64_MAX / 2;

  unsigned addVertex();
  void addEdge(unsigned from, unsigned to, int64_t capacity);

  /// The vertices on the sink's side of a minimum cut; of all such cuts, the one nearest the sink.
  llvm::BitVector cut();

private:
  /// Edges come in pairs: edge `e ^ 1` is the reverse of edge `e`.
  struct Edge {
    unsigned to;
    int64_t spare;
  };
  std::vector<Edge> edges;
  std::vector<llvm::SmallVector<unsigned, 4>> leaving{2};
};

} // namespace mlir::ssm
