// Attention, which the recorder puts into a graph as one node.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {

static Results attention(const Node &n) {
  Term q = n.tensorOfRank("query", 4, 4), k = n.tensorOfRank("key", 4, 4);
  Shape scores = resized(q.shape(), 3, k.size(2));
  n.require(double(countOf(q).hint()) * double(k.size(2).hint()) <= 0x1p56, "fewer scores");
  Type wide = accumulatorType(q.element());
  Term bias = n.site.constant(scores, wide, 0), keep = bias.like(1);
  if (n.has("mask"))
    bias = n.tensor("mask").element().isInteger(1)
               ? select(n.broadcast(n.tensor("mask"), scores), bias, -INFINITY)
               : n.operand("mask", wide, scores);
  if (n.has("keep"))
    keep = detach(n.operand("keep", wide, scores));
  return n.site.make<AttentionOp>(n.result().shape, q.element(), q, k, n.tensor("value"), bias,
                                  keep, APFloat(n.real("scale")), n.arg("causal").flag());
}

void addAttention(Lowerings &table) { table["ssmc.attention"] = {attention}; }

} // namespace mlir::ssm::importer
