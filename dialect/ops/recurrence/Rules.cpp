// The rules of mlstm. Its meaning is the recurrence, and its decomposition is chunkwise attention
// in plain ops, which has derivatives of every order.

#include "dialect/core/Interpreter.h"
#include "dialect/ops/recurrence/Mlstm.h"

namespace mlir::ssm {
namespace {

/// The m of an empty state. Minus infinity would give NaN with an input gate of minus infinity.
constexpr double lowestStabiliser = -1e30;

Term detachedIfAsked(MlstmOp op, Term x) { return op.getDetached() ? detach(x) : x; }

Term divisorOf(MlstmOp op, Term sums, Term m) {
  Term root = sums.likeRuntime(Real(shapeOf(op.getQ()).back()).squareRoot());
  if (op.getUnnormalised())
    return root;
  return detachedIfAsked(op, maximum(abs(sums), exp(-m.to(sums.element())) * root) +
                                 root * op.getEps().convertToDouble());
}

Term firstStabiliser(MlstmOp op, OpSite site) {
  return detachedIfAsked(op, maximum(site(op.getM()), lowestStabiliser));
}

Term nextStabiliser(MlstmOp op, Term kept, Term input) {
  return op.getBounded() ? kept.like(0)
                         : detachedIfAsked(op, maximum(maximum(kept, input), lowestStabiliser));
}

/// Returns the values of `c`. With `detached`, its gradient treats the total decay as a constant.
Term lastMemory(MlstmOp op, Term c) {
  if (!op.getDetached())
    return c;
  Term total = c.site(op.getForget()).sum(timeAxis);
  Term one = exp(apply<GraftOp>(total.like(0), -total));
  return c * one.to(c.element()).spread({2, 3}, c.shape());
}

/// A single step of the recurrence. It fuses into a launch that reads and writes c once.
SmallVector<Term> oneStep(MlstmOp op, OpSite site) {
  Term c = site(op.getC()), n = site(op.getN());
  auto feature = [&](Value x) { return site(x).pick(timeAxis, 0).to(c.element()); };
  Term input = site(op.getInput()).pick(timeAxis, 0);
  Term kept = site(op.getForget()).pick(timeAxis, 0) + firstStabiliser(op, site);
  Term m = nextStabiliser(op, kept, input);
  auto weight = [&](Term log) { return exp((log - m).to(c.element())).spread(2, n.shape()); };
  Term q = feature(op.getQ()), k = feature(op.getK()) * weight(input), decay = weight(kept);
  n = detachedIfAsked(op, n * decay + k);
  c = c * decay.spread(3, c.shape()) +
      k.spread(3, c.shape()) * feature(op.getV()).spread(2, c.shape());
  Term divisor = divisorOf(op, (q * n).sum(2), m), y = (q.spread(3, c.shape()) * c).sum(2);
  Term h = (y / divisor.spread(2, y.shape())).to(elementOf(op.getH())).reshape(shapeOf(op.getH()));
  return {h, lastMemory(op, c), n, m};
}

/// Whether s <= t, for a `square` [..., t, s].
Term isCausal(OpSite site, ArrayRef<Extent> square) {
  auto s = int64_t(square.size()) - 1;
  return site.iota(square, s) <= site.iota(square, s - 1);
}

/// Multiplies `weights` [..., t, s], which are zero where s > t, by `x`, whose steps lie along axis
/// t. Zero times a later element that is not finite would make earlier steps NaN. So such elements
/// are left out of the product, and NaN is added from their step on.
Term causalProduct(Term weights, Term x) {
  int64_t t = weights.rank() - 2, summed = x.rank();
  Axes weightLabels = allAxes(t + 1);
  weightLabels.push_back(summed);
  Term finite = abs(x) < INFINITY;
  return contract(weights, weightLabels, select(finite, x, 0), resized(allAxes(summed), t, summed),
                  x.shape()) +
         nanAfterFailure(finite, t, x.element());
}

/// exp(source[s] - level[t]) as [..., t, s] where s <= t, and zero elsewhere.
Term causalWeights(Term source, Term level, Type element) {
  int64_t t = source.rank() - 1, s = t + 1;
  Shape square = replaced(source.shape(), s, 0, source.size(t));
  Term exponent = (source.spread(t, square) - level.spread(s, square)).to(element);
  return exp(select(isCausal(source.site, square), exponent, -INFINITY));
}

SmallVector<Term> inPlainChunks(MlstmOp op, OpSite site) {
  MlstmForm form(op, site);
  Type element = form.initial.element();
  Extent length = form.level.size(timeAxis), dk = form.initial.size(3),
         dv = form.initial.size(2) - 1;
  // With this chunk length, the work within chunks about equals the work between them.
  double balanced = std::cbrt(double((length * dk * dv).hint()) / double((dk + dv).hint()));
  Extent chunk = std::max<int64_t>(32, int64_t(balanced)), count = ceilDivide(length, chunk);
  if (!length.isSymbolic()) { // Chunks of nearly equal length need less padding.
    count = std::max<Extent>(1, length / chunk);
    chunk = ceilDivide(length, count);
  }
  Extent missing = count * chunk - length;
  Term last = form.level.slice(timeAxis, length - 1, 1);
  auto steps = [&](Term x) { return x.pad(timeAxis, 0, missing).split(timeAxis, {count, chunk}); };
  auto gates = [&](Term x) {
    if (missing > 0)
      x = concat({x, last.broadcast(resized(x.shape(), timeAxis, missing))}, timeAxis);
    return x.split(timeAxis, {count, chunk});
  };
  Term q = steps(site(op.getQ()).to(element)), k = steps(site(op.getK()).to(element));
  Term v = steps(site(op.getV()).to(element).pad(3, 0, 1, 1));
  Term source = gates(form.source), level = gates(form.level);
  Term cuts = concat({level.pick(3, 0), last}, timeAxis);
  auto weight = [&](Term exponent, Term x) {
    return x * exp(exponent.to(element)).spread(4, x.shape());
  };
  auto cutLevels = [&](int64_t first) {
    return cuts.slice(timeAxis, first, count).spread(3, level.shape());
  };

  Shape each = replaced(form.initial.shape(), timeAxis, 0, count);
  Term added =
      contract(v, {0, 1, 2, 5, 3}, weight(source - cutLevels(1), k), {0, 1, 2, 5, 4}, each);
  added = concat({form.initial.reshape(resized(each, timeAxis, 1)), added}, timeAxis);
  Term states = causalProduct(causalWeights(cuts, cuts, element), added);

  Term weights = causalWeights(source, level, element);
  Term scores = weights * contract(q, {0, 1, 2, 3, 5}, k, {0, 1, 2, 4, 5}, weights.shape());
  Term near = causalProduct(select(isCausal(site, scores.shape()), scores, 0), v);
  Term far =
      contract(q, {0, 1, 2, 3, 5}, states.slice(timeAxis, 0, count), {0, 1, 2, 4, 5}, v.shape());
  Term y = (near + weight(cutLevels(0) - level, far)).merge(timeAxis, 2).slice(timeAxis, 0, length);
  Term divisor = form.divisor(y.pick(3, dv)).spread(3, shapeOf(op.getH()));
  Term h = (y.slice(3, 0, dv) / divisor).to(elementOf(op.getH()));
  return form.results(h, states.pick(timeAxis, count));
}

} // namespace

Term levelOf(Term logDecays, Type element) {
  // A decay below this underflows to zero anyway. Clamping keeps the running sum precise for later
  // steps.
  double lowest = element.isF64() ? -750 : -105;
  return -cumulativeSum(maximum(logDecays, lowest), timeAxis);
}

MlstmForm::MlstmForm(MlstmOp op, OpSite site) : op(op) {
  Term input = site(op.getInput()), forget = site(op.getForget());
  Term c = site(op.getC()), n = detachedIfAsked(op, site(op.getN()));
  Term step = site.iota(input.shape(), timeAxis), isFirst = equal(step, 0);
  Term start = firstStabiliser(op, site).spread(timeAxis, input.shape()), before = input.like(0);
  if (!op.getBounded()) {
    Term seeded = nextStabiliser(op, select(isFirst, forget + start, -INFINITY), input);
    Term all = apply<MlstmStabiliserOp>(seeded, detachedIfAsked(op, forget));
    before = gather(all, step - 1, timeAxis);
  }
  // Each step recomputes its maximum, so that rounding cannot make the decay or the input weight
  // exceed one.
  Term kept = forget + select(isFirst, start, before);
  m = nextStabiliser(op, kept, input);
  level = levelOf(kept - m, c.element());
  source = (input - m) + level;
  Term scale = exp(-level.pick(timeAxis, 0).to(c.element()));
  c = (c * scale.spread({2, 3}, c.shape())).permute({0, 1, 3, 2});
  n = (n * scale.spread(2, n.shape())).reshape(resized(c.shape(), 2, 1));
  initial = concat({c, n}, 2);
}

Term MlstmForm::divisor(Term sums) const { return divisorOf(op, sums, m); }

SmallVector<Term> MlstmForm::results(Term h, Term state) const {
  Extent dv = state.size(2) - 1;
  return {h, lastMemory(op, state.slice(2, 0, dv).permute({0, 1, 3, 2})),
          detachedIfAsked(op, state.pick(2, dv)), m.pick(timeAxis, m.size(timeAxis) - 1)};
}

LogicalResult MlstmOp::verify() {
  ArrayRef<Extent> q = shapeOf(getQ()), v = shapeOf(getV()), gates = shapeOf(getInput());
  if (q.size() != 4 || v.size() != 4 || q.drop_back() != gates || v.drop_back() != gates)
    return emitOpError("needs q and k [B, H, S, dk], v [B, H, S, dv] and gates [B, H, S]");
  Type wide = accumulatorType(elementOf(getQ()));
  if (getC().getType() != tensorType({q[0], q[1], q[3], v[3]}, wide) ||
      getN().getType() != tensorType({q[0], q[1], q[3]}, wide) ||
      shapeOf(getM()) != q.take_front(2))
    return emitOpError("needs c [B, H, dk, dv] and n [B, H, dk] in q's sums' type, and m [B, H]");
  return success();
}

SmallVector<Elements> MlstmOp::evaluate(Operands operands) {
  auto at = [&](unsigned operand, int64_t index) { return operands[operand][index].real(); };
  int64_t length = shapeOf(getQ())[timeAxis], dk = shapeOf(getQ())[3], dv = shapeOf(getV())[3];
  Elements h(countOf(getV())), c(operands[5], operands[5] + countOf(getC()));
  Elements n(operands[6], operands[6] + countOf(getN())),
      m(operands[7], operands[7] + countOf(getM()));
  double root = std::sqrt(double(dk)), eps = getEps().convertToDouble();
  for (int64_t step : llvm::seq<int64_t>(countOf(getInput()))) {
    int64_t row = step / length;
    double kept = at(4, step) + m[row].real(), sum = 0;
    double now = getBounded() ? 0 : std::max({kept, at(3, step), lowestStabiliser});
    double a = std::exp(kept - now), b = std::exp(at(3, step) - now);
    m[row] = now;
    for (int64_t i : llvm::seq(dk)) {
      double q = at(0, step * dk + i), k = b * at(1, step * dk + i);
      sum += q * (n[row * dk + i] = a * n[row * dk + i] + k).real();
      for (int64_t j : llvm::seq(dv)) {
        Scalar &cell = c[(row * dk + i) * dv + j];
        cell = a * cell + k * at(2, step * dv + j);
        h[step * dv + j] += q * cell;
      }
    }
    double divisor = getUnnormalised() ? 1 : std::max(std::abs(sum) / root, std::exp(-now)) + eps;
    for (int64_t j : llvm::seq(dv))
      h[step * dv + j] /= divisor * root;
  }
  return {h, c, n, m};
}

SmallVector<Term> MlstmOp::decompose(OpSite site) {
  return shapeOf(getQ())[timeAxis] == 1 ? oneStep(*this, site) : inPlainChunks(*this, site);
}

Elements MlstmStabiliserOp::evaluate(Operands operands) {
  Elements m(operands[0], operands[0] + countOf(*this));
  for (int64_t step : llvm::seq<int64_t>(countOf(*this)))
    if (step % shapeOf(*this)[timeAxis] > 0)
      m[step] = combined(Combine::Max, m[step], operands[1][step] + m[step - 1]);
  return m;
}

/// The steps fall into runs, each of which starts where m is the input gate. A step's gate takes
/// the cotangents from there to the end of its run: the first its input gate, the others their
/// forget gates.
Value MlstmStabiliserOp::pullBack(unsigned operand, Term g) {
  Term starts = equal(g.site(getInput()), g.site(*this)).flip(timeAxis);
  Term own = sumSinceFlag(g.flip(timeAxis), starts, timeAxis);
  return (operand == 0 ? select(starts, own, 0) : select(starts, 0, own)).flip(timeAxis);
}

} // namespace mlir::ssm
