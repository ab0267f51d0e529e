// The rules of mlstm. Its meaning is the recurrence, and its decomposition is chunkwise attention
// in plain ops, which has derivatives of every order.

#include "dialect/Mlstm.h"

#include "llvm/ADT/StringSwitch.h"

namespace mlir::ssm {
namespace {

constexpr int64_t timeAxis = 2;

Term divisorOf(MlstmOp op, Term sums, Term m) {
  Term root = sums.likeRuntime(std::sqrt(double(shapeOf(op.getQ()).back())));
  if (op.getUnnormalised())
    return root;
  return maximum(abs(sums), exp(-m.to(sums.element())) * root) +
         root * op.getEps().convertToDouble();
}

/// A state of minus infinity is empty, and must not meet an input gate of the same.
Term finiteStart(Term m) { return maximum(m, -1e30); }

/// Each element of c is read and written once, in one launch.
Term oneStep(MlstmOp op, Site site) {
  Term c = site(op.getC()), n = site(op.getN());
  auto feature = [&](Value x) { return site(x).pick(timeAxis, 0).to(c.element()); };
  Term input = site(op.getInput()).pick(timeAxis, 0);
  Term kept = site(op.getForget()).pick(timeAxis, 0) + finiteStart(site(op.getM()));
  Term m = op.getBounded() ? kept.like(0) : maximum(maximum(kept, input), -1e30);
  auto weight = [&](Term log) { return exp((log - m).to(c.element())).spread(2, n.shape()); };
  Term q = feature(op.getQ()), k = feature(op.getK()) * weight(input), decay = weight(kept);
  n = n * decay + k;
  c = c * decay.spread(3, c.shape()) +
      k.spread(3, c.shape()) * feature(op.getV()).spread(2, c.shape());
  if (op.getPart() != "h")
    return op.getPart() == "c" ? c : op.getPart() == "n" ? n : m;
  Term divisor = divisorOf(op, (q * n).sum(2), m), y = (q.spread(3, c.shape()) * c).sum(2);
  return (y / divisor.spread(2, y.shape())).to(elementOf(op)).reshape(shapeOf(op));
}

/// exp(source[s] - level[t]) as [..., t, s] where s <= t, and zero elsewhere.
Term causalWeights(Term source, Term level, Type element) {
  int64_t t = source.rank() - 1, s = t + 1;
  Shape square = replaced(source.shape(), s, 0, source.size(t));
  Term exponent = (source.spread(t, square) - level.spread(s, square)).to(element);
  return exp(
      select(source.site.iota(square, s) <= source.site.iota(square, t), exponent, -INFINITY));
}

Term inPlainChunks(MlstmOp op, Site site) {
  MlstmForm form(op, site);
  if (op.getPart() == "m")
    return form.partOf("m", {});
  Type element = form.initial.element();
  int64_t length = form.level.size(timeAxis), dk = form.initial.size(3),
          dv = form.initial.size(2) - 1;
  // Pairs of steps in a chunk, and pairs of chunks, then cost about the same.
  double balanced = std::cbrt(double(length) * double(dk * dv) / double(dk + dv));
  int64_t count = std::max<int64_t>(1, length / std::max<int64_t>(32, int64_t(balanced)));
  int64_t chunk = llvm::divideCeilSigned(length, count), missing = count * chunk - length;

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
  Term states = contract(causalWeights(cuts, cuts, element), {0, 1, 2, 5}, added, {0, 1, 5, 3, 4},
                         added.shape());
  if (op.getPart() != "h")
    return form.partOf(op.getPart(), states.pick(timeAxis, count));

  Term weights = causalWeights(source, level, element);
  Term scores = weights * contract(q, {0, 1, 2, 3, 5}, k, {0, 1, 2, 4, 5}, weights.shape());
  Term near = contract(scores, {0, 1, 2, 3, 5}, v, {0, 1, 2, 5, 4}, v.shape());
  Term far =
      contract(q, {0, 1, 2, 3, 5}, states.slice(timeAxis, 0, count), {0, 1, 2, 4, 5}, v.shape());
  Term y = (near + weight(cutLevels(0) - level, far)).merge(timeAxis, 2).slice(timeAxis, 0, length);
  Term divisor = form.divisor(y.pick(3, dv)).spread(3, shapeOf(op));
  return (y.slice(3, 0, dv) / divisor).to(elementOf(op));
}

} // namespace

MlstmForm::MlstmForm(MlstmOp op, Site site) : op(op) {
  // A gate this small forgets everything, and leaves the sum's later steps their precision.
  constexpr double lowestGate = -1e6;
  Term total = cumulativeSum(maximum(site(op.getForget()), lowestGate), timeAxis);
  Term start = finiteStart(site(op.getM())), c = site(op.getC()), n = site(op.getN());
  source = site(op.getInput()) - total;
  level = op.getBounded()
              ? -total
              : runningMaximum(maximum(source, start.spread(2, total.shape())), timeAxis);
  m = op.getBounded() ? total.like(0) : total + level;
  Term scale = exp((start - level.pick(timeAxis, 0)).to(c.element()));
  c = (c * scale.spread({2, 3}, c.shape())).permute({0, 1, 3, 2});
  n = (n * scale.spread(2, n.shape())).reshape(resized(c.shape(), 2, 1));
  initial = concat({c, n}, 2);
}

Term MlstmForm::divisor(Term sums) const { return divisorOf(op, sums, m); }

Term MlstmForm::partOf(StringRef part, Term state) const {
  if (part == "m")
    return m.pick(timeAxis, m.size(timeAxis) - 1);
  int64_t dv = state.size(2) - 1;
  return part == "n" ? state.pick(2, dv) : state.slice(2, 0, dv).permute({0, 1, 3, 2});
}

LogicalResult MlstmOp::verify() {
  ArrayRef<int64_t> q = shapeOf(getQ()), v = shapeOf(getV()), gates = shapeOf(getInput());
  if (q.size() != 4 || v.size() != 4 || q.drop_back() != gates || v.drop_back() != gates)
    return emitOpError("needs q and k [B, H, S, dk], v [B, H, S, dv] and gates [B, H, S]");
  Type wide = accumulatorType(elementOf(getQ()));
  if (getC().getType() != RankedTensorType::get({q[0], q[1], q[3], v[3]}, wide) ||
      getN().getType() != RankedTensorType::get({q[0], q[1], q[3]}, wide) ||
      shapeOf(getM()) != q.take_front(2))
    return emitOpError("needs c [B, H, dk, dv] and n [B, H, dk] in q's sums' type, and m [B, H]");
  Value like = llvm::StringSwitch<Value>(getPart())
                   .Case("h", getV())
                   .Case("c", getC())
                   .Case("n", getN())
                   .Case("m", getM())
                   .Default({});
  if (!like || like.getType() != getType())
    return emitOpError("gives h, c, n or m, in the type of v, c, n or m");
  return success();
}

Elements MlstmOp::evaluate(ArrayRef<Elements::const_pointer> operands) {
  auto at = [&](unsigned operand, int64_t index) { return operands[operand][index].real(); };
  int64_t length = shapeOf(getQ())[timeAxis], dk = shapeOf(getQ())[3], dv = shapeOf(getV())[3];
  Elements h(countOf(getV())), c(operands[5], operands[5] + countOf(getC()));
  Elements n(operands[6], operands[6] + countOf(getN())),
      m(operands[7], operands[7] + countOf(getM()));
  double root = std::sqrt(double(dk)), eps = getEps().convertToDouble();
  for (int64_t step : llvm::seq(countOf(getInput()))) {
    int64_t row = step / length;
    double kept = at(4, step) + m[row].real(), sum = 0;
    double now = getBounded() ? 0 : std::max({kept, at(3, step), -1e30});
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
  return getPart() == "h" ? h : getPart() == "c" ? c : getPart() == "n" ? n : m;
}

Value MlstmOp::decompose(Site site) {
  return shapeOf(getQ())[timeAxis] == 1 ? oneStep(*this, site) : inPlainChunks(*this, site);
}

Value MlstmOp::pullBack(unsigned, Term) { return {}; }

} // namespace mlir::ssm
