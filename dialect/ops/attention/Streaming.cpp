// Attention over a window on a stream. The earlier keys and values of the window are state.

#include "dialect/ops/attention/Band.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

constexpr int64_t queries = 2, keys = 3;

SmallVector<Term> attendToWindow(AttentionOp op, StreamBlock &block) {
  ArrayRef<Term> x = block.operands;
  ArrayRef<Extent> scores = x[3].shape();
  Term key = block.stepsOf(1).arrange(keys, scores), visible = key >= 0;
  if (op.getCausal())
    visible = visible & (key <= block.steps().arrange(queries, scores));
  return {block.site.make<AttentionOp>(block.shapeFor(op, queries), elementOf(op), x[0], x[1], x[2],
                                       select(visible, x[3], -INFINITY), x[4], op.getScale(),
                                       /*causal=*/false)};
}

std::optional<BlockRule> attentionRule(AttentionOp op, const TimeQuery &query) {
  if (query.axis == 0)
    return stepwiseRule(op, 0, Axes(5, 0));
  if (query.axis != queries)
    return std::nullopt;
  if (!query.varies(op.getK()) && !query.varies(op.getV()) && !op.getCausal())
    return stepwiseRule(op, queries, {queries, -1, -1, queries, queries});

  Band band = bandOf(op.getBias());
  band.least = op.getCausal() ? std::max(band.least, 0.0) : band.least;
  bool isBounded = std::isfinite(band.least) && std::isfinite(band.most) && band.least <= band.most;
  Reach window{.axis = queries, .zeros = true};
  if (isBounded) {
    window.first = -int64_t(band.most);
    window.last = -int64_t(band.least);
  }
  Reach mask{.axis = queries, .crossAxis = keys, .crossOperand = 1};
  BlockRule rule{{{queries}, window, window, mask, mask},
                 [=](StreamBlock &block) { return attendToWindow(op, block); },
                 Evidence::Recurrence};
  if (!isBounded) {
    rule.problem = std::isfinite(band.least)
                       ? "this attention may see all earlier steps, so its state has no bound"
                       : "it looks ahead without bound, because this attention may see all later "
                         "steps";
    rule.advice = "give it a window, with a mask that the model builds from torch.arange, tril or "
                  "triu; one in a buffer could hold anything";
  }
  return rule;
}

} // namespace

void streamAttention(MLIRContext &context) {
  WithBlockRule<AttentionOp, attentionRule>::attach(context);
}

} // namespace mlir::ssm
