// The rules of ssm.attention and of the two ops that have its kernels. Its decomposition stores the
// scores, and has derivatives of every order.

#include "dialect/ops/attention/Attention.h"

namespace mlir::ssm {
namespace {

/// The sizes of q, k and v, which have their heads along `headAxis` and their steps along the other
/// of axes 1 and 2.
AttentionShape sizesOf(Operation *op, int64_t headAxis) {
  ArrayRef<Extent> q = shapeOf(op->getOperand(0)), v = shapeOf(op->getOperand(2));
  return {q[0], q[headAxis], v[headAxis], q[3 - headAxis], v[3 - headAxis], q[3], v[3]};
}

/// `rows` are the values that have these many features for each query.
LogicalResult
verifyShapes(Operation *op, int64_t headAxis, Value bias, Value keep,
             function_ref<SmallVector<std::pair<Value, Extent>>(AttentionShape)> rows) {
  if (llvm::any_of(op->getOperands(), [](Value x) { return rankOf(x) != 4; }))
    return op->emitOpError("needs operands of rank four");
  AttentionShape s = sizesOf(op, headAxis);
  Value q = op->getOperand(0), k = op->getOperand(1), v = op->getOperand(2);
  if (shapeOf(k) != ArrayRef(resized(shapeOf(v), 3, s.depth)) || shapeOf(v)[0] != s.batch ||
      s.heads.hint() % s.keyHeads.hint() != 0)
    return op->emitOpError("needs a key for each value, as deep as a query, and heads that the "
                           "queries' heads share equally");
  Type scores = tensorType({s.batch, s.heads, s.queries, s.keys}, accumulatorType(elementOf(q)));
  if (bias.getType() != scores || keep.getType() != scores)
    return op->emitOpError("needs a bias and a factor for each score");
  for (auto [value, features] : rows(s))
    if (shapeOf(value) != ArrayRef(resized(shapeOf(q), 3, features)))
      return op->emitOpError("needs a row for each query in every other operand and result");
  return success();
}

/// One query in the interpreter.
struct Query {
  int64_t row;               ///< Its place among the rows of q.
  int64_t scores;            ///< The place of its first score.
  int64_t firstKey, keyStep; ///< Where its keys are among the rows of k.
  int64_t step;
};

class Evaluation {
public:
  Evaluation(Operation *op, int64_t headAxis, Operands operands, double scale)
      : s(sizesOf(op, headAxis)), headsFirst(headAxis == 1), q(operands[0]), k(operands[1]),
        v(operands[2]), bias(operands.end()[-2]), keep(operands.back()), scale(scale) {}

  void forEachQuery(function_ref<void(const Query &)> visit) const {
    int64_t heads = s.heads, keyHeads = s.keyHeads, queries = s.queries, keys = s.keys;
    for (int64_t number : llvm::seq<int64_t>(s.batch * heads * queries)) {
      int64_t t = number % queries, h = number / queries % heads, b = number / queries / heads;
      int64_t shared = h / (heads / keyHeads);
      visit(headsFirst ? Query{number, number * keys, (b * keyHeads + shared) * keys, 1, t}
                       : Query{(b * queries + t) * heads + h, number * keys,
                               b * keys * keyHeads + shared, keyHeads, t});
    }
  }

  static int64_t rowOfKey(const Query &query, int64_t key) {
    return query.firstKey + key * query.keyStep;
  }
  static double dot(const Scalar *a, int64_t aRow, const Scalar *b, int64_t bRow, int64_t count) {
    double sum = 0;
    for (int64_t i : llvm::seq(count))
      sum += a[aRow * count + i].real() * b[bRow * count + i].real();
    return sum;
  }
  static void addRow(Elements &to, int64_t toRow, double factor, const Scalar *from,
                     int64_t fromRow, int64_t count) {
    for (int64_t i : llvm::seq(count))
      to[toRow * count + i] += factor * from[fromRow * count + i].real();
  }

  double score(const Query &query, int64_t key) const {
    return scale * dot(q, query.row, k, rowOfKey(query, key), s.depth) +
           bias[query.scores + key].real();
  }

  /// Adds the query's result to `y`, and returns its totals.
  std::pair<double, double> attend(const Query &query, int64_t first, int64_t stop,
                                   Elements &y) const {
    auto keys = llvm::seq(first, std::max(first, stop));
    auto scores = llvm::map_to_vector(keys, [&](int64_t key) { return score(query, key); });
    double top = -INFINITY, sum = 0;
    for (double each : scores)
      top = std::fmax(top, each);
    top = top == -INFINITY ? 0 : top;
    for (double &each : scores)
      sum += each = std::exp(each - top);
    double reciprocal = sum == 0 ? 0 : 1 / sum;
    for (auto [key, weight] : llvm::zip_equal(keys, scores))
      addRow(y, query.row, weight * reciprocal * keep[query.scores + key].real(), v,
             rowOfKey(query, key), s.width);
    return {top, reciprocal};
  }

  const AttentionShape s;
  const bool headsFirst;
  const Scalar *q, *k, *v, *bias, *keep;
  const double scale;
};

/// Gives the heads of `x`, which has them along axis 1, two axes: the key head and those that share
/// it.
Term byKeyHead(Term x, Extent keyHeads) { return x.split(1, {keyHeads, x.size(1) / keyHeads}); }

} // namespace

AttentionShape attentionSizes(Operation *op) { return sizesOf(op, 2); }

Term productOfHeads(Term a, Term b) {
  Term grouped = byKeyHead(a.widened(), b.size(1));
  return contract(grouped, {0, 1, 2, 3, 5}, b.widened(), {0, 1, 4, 5},
                  resized(grouped.shape(), 4, b.size(2)))
      .merge(1, 2);
}

Term scoresOf(AttentionOp op, OpSite site) {
  Term q = site(op.getQ()).widened();
  Term scores =
      productOfHeads(q * q.likeRuntime(op.getScale().convertToDouble()), site(op.getK())) +
      site(op.getBias());
  if (!op.getCausal())
    return scores;
  return select(site.iota(scores.shape(), 3) <= site.iota(scores.shape(), 2), scores, -INFINITY);
}

LogicalResult AttentionOp::verify() {
  return verifyShapes(*this, 1, getBias(), getKeep(), [&](AttentionShape s) {
    return SmallVector<std::pair<Value, Extent>>{{getY(), s.width}};
  });
}

SmallVector<Elements> AttentionOp::evaluate(Operands operands) {
  Evaluation run(*this, 1, operands, getScale().convertToDouble());
  Elements y(countOf(getY()));
  int64_t keys = run.s.keys;
  run.forEachQuery([&](const Query &query) {
    run.attend(query, 0, getCausal() ? std::min(query.step + 1, keys) : keys, y);
  });
  return {y};
}

SmallVector<Term> AttentionOp::decompose(OpSite site) {
  Term scores = scoresOf(*this, site), v = site(getV()).widened();
  Term top = detach(scores).max(3);
  Term weights = exp(scores - select(equal(top, -INFINITY), 0, top).spread(3, scores.shape()));
  weights = weights * (1 / nonzero(weights.sum(3))).spread(3, scores.shape()) * site(getKeep());
  weights = byKeyHead(weights, v.size(1));
  Shape shape = resized(weights.shape(), 4, v.size(3));
  auto weighted = [&](Term x) {
    return contract(weights, {0, 1, 2, 3, 5}, x, {0, 1, 5, 4}, shape);
  };
  if (!getCausal())
    return {weighted(v).merge(1, 2).to(elementOf(getY()))};

  // Zero times a later value that is not finite would be NaN. So such values are left out of the
  // product, and NaN is added from their step on.
  Term finite = abs(detach(v)) < INFINITY, step = site.iota(shape[3], 0);
  Term nans = nanAfterFailure(finite, 2, v.element());
  if (shape[3] != v.size(2))
    nans = gather(nans, minimum(step, step.likeRuntime(v.size(2) - 1)), 2);
  Term y = weighted(select(finite, v, 0)) + nans.spread(2, shape);
  return {y.merge(1, 2).to(elementOf(getY()))};
}

AttentionForwardOp buildAttentionForward(ArrayRef<Term> x, double scale) {
  Term q = x[0];
  return AttentionForwardOp::create(
      *q.site.builder, q.site.location,
      tensorType(resized(q.shape(), 3, x[2].size(3)), q.element()),
      tensorType(resized(q.shape(), 3, 2), accumulatorType(q.element())), q, x[1], x[2], x[3], x[4],
      x[5], APFloat(scale));
}

AttentionBackwardOp buildAttentionBackward(ArrayRef<Term> x, double scale) {
  return AttentionBackwardOp::create(*x[0].site.builder, x[0].site.location, x[0].getType(),
                                     x[1].getType(), x[2].getType(), x[0], x[1], x[2], x[3], x[4],
                                     x[5], x[6], x[7], x[8], APFloat(scale));
}

LogicalResult AttentionForwardOp::verify() {
  return verifyShapes(*this, 2, getBias(), getKeep(), [&](AttentionShape s) {
    return SmallVector<std::pair<Value, Extent>>{
        {getBounds(), 2}, {getY(), s.width}, {getTotals(), 2}};
  });
}

LogicalResult AttentionBackwardOp::verify() {
  if (!llvm::equal(getResultTypes(), getOperands().take_front(3).getTypes()))
    return emitOpError("needs gradients like q, k and v");
  return verifyShapes(*this, 2, getBias(), getKeep(), [&](AttentionShape s) {
    return SmallVector<std::pair<Value, Extent>>{
        {getBounds(), 2}, {getTotals(), 2}, {getDy(), s.width}, {getOffsets(), 1}};
  });
}

SmallVector<Elements> AttentionForwardOp::evaluate(Operands operands) {
  Evaluation run(*this, 2, operands, getScale().convertToDouble());
  Elements y(countOf(getY())), totals(countOf(getTotals()));
  run.forEachQuery([&](const Query &query) {
    const Scalar *bounds = operands[3] + 2 * query.row;
    std::tie(totals[2 * query.row], totals[2 * query.row + 1]) =
        run.attend(query, int64_t(bounds[0].real()), int64_t(bounds[1].real()), y);
  });
  return {y, totals};
}

SmallVector<Elements> AttentionBackwardOp::evaluate(Operands operands) {
  Evaluation run(*this, 2, operands, getScale().convertToDouble());
  Elements dq(countOf(getQ())), dk(countOf(getK())), dv(countOf(getV()));
  run.forEachQuery([&](const Query &query) {
    const Scalar *bounds = operands[3] + 2 * query.row, *totals = operands[4] + 2 * query.row;
    const Scalar *dy = operands[5];
    for (auto key = int64_t(bounds[0].real()); key < int64_t(bounds[1].real()); ++key) {
      int64_t row = Evaluation::rowOfKey(query, key);
      double weight = std::exp(run.score(query, key) - totals[0].real()) * totals[1].real();
      double keep = run.keep[query.scores + key].real();
      double slope = run.scale * weight *
                     (keep * Evaluation::dot(dy, query.row, run.v, row, run.s.width) -
                      operands[6][query.row].real());
      Evaluation::addRow(dq, query.row, slope, run.k, row, run.s.depth);
      Evaluation::addRow(dk, row, slope, run.q, query.row, run.s.depth);
      Evaluation::addRow(dv, row, weight * keep, dy, query.row, run.s.width);
    }
  });
  return {dq, dk, dv};
}

} // namespace mlir::ssm
