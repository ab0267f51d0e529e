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

  unsigned addVertex() {
    leaving.emplace_back();
    return leaving.size() - 1;
  }

  void addEdge(unsigned from, unsigned to, int64_t capacity) {
    leaving[from].push_back(edges.size());
    edges.push_back({to, capacity});
    leaving[to].push_back(edges.size());
    edges.push_back({from, 0});
  }

  /// The vertices on the sink's side of a minimum cut; of all such cuts, the one nearest the sink.
  llvm::BitVector cut() {
    std::vector<unsigned> onward(leaving.size()); // Each vertex's next edge toward the sink.
    while (true) {
      llvm::BitVector reaches(leaving.size());
      reaches.set(sink);
      std::vector<unsigned> queue{sink};
      bool augmented = false;
      // Search back from the sink, and push flow along every path to the source that this tree has.
      for (size_t next = 0; next < queue.size(); ++next)
        for (unsigned back : leaving[queue[next]]) {
          unsigned from = edges[back].to;
          if (reaches[from] || edges[back ^ 1].spare == 0)
            continue;
          onward[from] = back ^ 1;
          if (from != source) {
            reaches.set(from);
            queue.push_back(from);
            continue;
          }
          int64_t flow = unlimited;
          for (unsigned at = source; at != sink; at = edges[onward[at]].to)
            flow = std::min(flow, edges[onward[at]].spare);
          for (unsigned at = source; at != sink; at = edges[onward[at]].to) {
            edges[onward[at]].spare -= flow;
            edges[onward[at] ^ 1].spare += flow;
          }
          augmented |= flow > 0;
        }
      if (!augmented)
        return reaches;
    }
  }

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
