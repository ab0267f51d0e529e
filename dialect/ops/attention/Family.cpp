// The algorithms of `ssm.attention`. Its kernels store no score, and backward computes them again.
// They have only a first derivative, so plain ops remain for higher ones.

#include "dialect/core/Sampler.h"
#include "dialect/ops/Match.h"
#include "dialect/ops/attention/Attention.h"
#include "dialect/ops/control/Custom.h"
#include "dialect/stream/Rule.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

/// Why the kernels should not take `op`; empty if they should.
StringRef obstacleToKernels(AttentionOp op, const Choice &choice) {
  constexpr int64_t fewQueries = 2, mostBytesOnChip = 512;
  if (choice.decompose || op->getParentOfType<CustomOp>())
    return "fusion is off, or this is part of a derivative";
  if (numberOrMost(shapeOf(op.getQ())[2]) <= fewQueries)
    return "so few queries have fewer scores than the keys have elements";
  if (choice.target == ssmc::Target::Cpu)
    return "";
  if (choice.target.needsPlainKernels() || elementOf(op.getQ()).isF64())
    return "a GPU's kernels need sm_80, and take no float64";
  Extent features = larger(shapeOf(op.getQ())[3], shapeOf(op.getV())[3]);
  return features * bytesOf(elementOf(op.getQ())) > mostBytesOnChip
             ? "a head's features take over 512 bytes"
             : "";
}

/// For each query, the first key that is not masked and the one after the last: [B, H, queries, 2].
/// The kernels visit no others, so a sliding window takes linear time. A mask that heads or layers
/// share is searched once.
Term boundsOf(AttentionOp op, OpSite site) {
  Embedded bias(op.getBias());
  ArrayRef<Extent> all = shapeOf(op.getBias());
  Shape space(all);
  for (int64_t axis : llvm::seq(3))
    if (!bias.variesAlong(axis) && (axis != 2 || !op.getCausal()))
      space[axis] = 1;
  Shape rows = without(space, 3);
  Term first = site.constant(rows, site.builder->getI64Type(), 0), stop = first.likeRuntime(all[3]);
  if (!constantOf(op.getBias())) {
    Term masked = equal(detach(bias.arranged(site, allAxes(4), space)), -INFINITY);
    Term key = site.iota(space, 3);
    first = select(masked, key.likeRuntime(all[3]), key).min(3);
    stop = select(masked, 0, key + 1).max(3);
  }
  if (op.getCausal())
    stop = minimum(stop, site.iota(rows, 2) + 1);
  return stack({first, stop}, 3).broadcast(resized(all, 3, 2));
}

SmallVector<Term> buildKernels(AttentionOp op, OpSite site) {
  site.location = raisedLocation(op, AttentionOp::getOperationName());
  auto swapped = [&](Value x) { return site(x).moveAxis(2, 1); };
  double scale = op.getScale().convertToDouble();
  Term q = swapped(op.getQ()), k = swapped(op.getK()), v = swapped(op.getV()),
       bounds = swapped(boundsOf(op, site)), bias = site(op.getBias()), keep = site(op.getKeep());
  AttentionForwardOp forward = buildAttentionForward({q, k, v, bounds, bias, keep}, scale);

  auto gradients = [&](const SmallVector<Term> &y, const SmallVector<Term> &dy) {
    Term totals = site(forward.getTotals());
    Term offsets = (y[0].widened() * dy[0].widened()).sum(3).reshape(resized(q.shape(), 3, 1));
    SmallVector<Term> all =
        site(buildAttentionBackward({q, k, v, bounds, totals, dy[0], offsets, bias, keep}, scale)
                 .getResults());
    // The gradient of a bias is as large as the scores. It goes unless something reads it.
    auto ofQuery = [&](Term x, int64_t i) { return swapped(x).pick(3, i).spread(3, bias.shape()); };
    Term weights = exp(scoresOf(op, site) - ofQuery(totals, 0)) * ofQuery(totals, 1);
    all.push_back(weights *
                  (productOfHeads(swapped(dy[0]), site(op.getV())) * keep - ofQuery(offsets, 0)));
    return all;
  };
  return {swapped(withBackward({site(forward.getY())}, {q, k, v, bias}, gradients)[0])};
}

/// It has two heads of queries for one of keys.
SmallVector<Term> sampleAttention(AttentionOp op, const Sampler &sampler) {
  constexpr int64_t length = Sampler::smallLength;
  auto like = [&](Value x, int64_t heads) {
    return sampler.input({1, heads, length, shapeOf(x)[3].hint()}, elementOf(x));
  };
  auto forScores = [&](Value x) {
    std::optional<Scalar> constant = constantOf(x);
    Shape shape{1, 2, length, length};
    return constant ? sampler.site.constant(shape, elementOf(x), *constant)
                    : sampler.input(shape, elementOf(x));
  };
  Term q = like(op.getQ(), 2), k = like(op.getK(), 1), v = like(op.getV(), 1);
  Term bias = forScores(op.getBias()), keep = detach(abs(forScores(op.getKeep())));
  SmallVector<Term> y =
      sampler.remake(op, {q, k, v, bias, keep}, v.broadcast(resized(v.shape(), 1, 2)));
  y[0].getDefiningOp<AttentionOp>().setScale(APFloat(1 / std::sqrt(double(q.size(3).hint()))));
  return y;
}

void offerAttention(Operation *any, Choice &choice) {
  auto op = dyn_cast<AttentionOp>(any);
  if (!op)
    return;
  choice.subject =
      llvm::formatv("{0}attention of {1} queries to {2} keys", op.getCausal() ? "causal " : "",
                    shapeOf(op.getQ())[2].hint(), shapeOf(op.getK())[2].hint());
  choice.obstacle = obstacleToKernels(op, choice);
  if (choice.obstacle.empty())
    choice.algorithms.push_back(
        {"tiled kernels", 0, [=](OpSite site) { return buildKernels(op, site); }});
  choice.plain = "products that store their scores";
  choice.algorithms.push_back(
      {choice.plain.str(), 0, [=](OpSite site) mutable { return op.decompose(site); }});
  choice.sizeClass = llvm::formatv(
      "{0}attention in {1} with {2} and {3} features{4}{5}", op.getCausal() ? "causal " : "",
      dtypeName(elementOf(op.getQ())), shapeOf(op.getQ())[3].hint(), shapeOf(op.getV())[3].hint(),
      constantOf(op.getBias()) ? "" : ", masked", constantOf(op.getKeep()) ? "" : ", with dropout");
  choice.sample = [op](const Sampler &sampler) { return sampleAttention(op, sampler); };
}

} // namespace

const Family attentionFamily{.offerAlgorithms = offerAttention,
                             .attachInterfaces = streamAttention};

} // namespace mlir::ssm
