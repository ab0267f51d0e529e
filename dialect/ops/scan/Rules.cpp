// The verifiers, float64 meanings and derivatives of the scans.

#include "dialect/ops/loop/Loop.h"

namespace mlir::ssm {
namespace {

Scalar decayed(Scalar decay, Scalar state) {
  if (decay == 0.0)
    return 0;
  // A complex product would make a NaN of an infinite real factor.
  return decay.imag() == 0 && state.imag() == 0 ? decay.real() * state.real() : decay * state;
}

/// The same in IR. It has the derivatives of a product, also where the decay is zero.
Term decayed(Term decay, Term state) { return apply<GradMulOp>(decay, state); }

LogicalResult verifyInitial(Operation *op, Value initial, int64_t axis) {
  Value result = op->getResult(0);
  if (!hasAxis(result, axis) || elementOf(initial) != elementOf(result) ||
      shapeOf(initial) != ArrayRef(without(shapeOf(result), int64_t(axis))))
    return op->emitOpError("needs an initial state like one step of its result");
  return success();
}

/// The values that each step finds: those of the step before it, and `first` at the start. A stage
/// can gather them from where they lie, whereas a concat would copy them all.
Term delayed(Term x, Term first, int64_t axis, bool reverse) {
  Term from = x.site.iota(x.size(axis), 0) + (reverse ? 1 : -1), rest = gather(x, from, axis);
  if (isZero(first))
    return rest;
  Term outside = equal(from, reverse ? from.likeRuntime(x.size(axis)) : from.like(-1));
  return select(outside.arrange(axis, x.shape()), first.spread(axis, x.shape()), rest);
}

} // namespace

LogicalResult LinearScanOp::verify() { return verifyInitial(*this, getInitial(), getAxis()); }

Elements LinearScanOp::evaluate(Operands operands) {
  return statesOf(shapeOf(*this), getAxis(), getReverse(), getExclusive(), operands);
}

Elements LinearScanOp::statesOf(ArrayRef<Extent> shape, int64_t axis, bool reverse, bool exclusive,
                                Operands operands) {
  int64_t steps = shape[axis], inner = countOf(shape.drop_front(axis + 1));
  Elements result(countOf(shape));
  for (int64_t line = 0; line < countOf(shape) / steps; ++line) {
    Scalar state = operands[2][line];
    for (int64_t done = 0; done < steps; ++done) {
      int64_t t = reverse ? steps - 1 - done : done;
      int64_t at = (line / inner * steps + t) * inner + line % inner;
      Scalar before = std::exchange(state, decayed(operands[0][at], state) + operands[1][at]);
      result[at] = exclusive ? before : state;
    }
  }
  return result;
}

/// The cotangent of the state after a step is g[t] + e[t], where e[t - 1] = a[t] e[t] + a[t] g[t]
/// comes from the later steps. As an exclusive scan in the other direction, that needs no shifted
/// copy of a. If this scan is exclusive, g[t] belongs to the state before the step.
Value LinearScanOp::pullBack(unsigned operand, Term g) {
  int64_t axis = getAxis();
  bool exclusive = getExclusive();
  Term a = conj(g.site(getA())), initial = g.site(getInitial()), states = g.site(getResult());
  Term later = g.site.infer<LinearScanOp>(a, exclusive ? g : decayed(a, g), initial.like(0),
                                          getAxis(), !getReverse(), /*exclusive=*/true);
  Term total = exclusive ? later : g + later;
  if (operand == 0)
    return gradMul(total, exclusive ? states : delayed(states, initial, axis, getReverse()));
  if (operand == 1)
    return total;
  Extent first = getReverse() ? a.size(axis) - 1 : Extent(0);
  Term through = decayed(a.pick(axis, first), total.pick(axis, first));
  return exclusive ? through + g.pick(axis, first) : through;
}

LogicalResult FeedbackScanOp::verify() {
  if (getSummed() < 1 || getSummed() >= uint64_t(rankOf(getResult())))
    return emitOpError("must sum along an axis of the state");
  return verifyInitial(*this, getInitial(), 0);
}

SmallVector<Elements> FeedbackScanOp::evaluate(Operands operands) {
  ArrayRef<Extent> shape = shapeOf(getResult());
  int64_t size = countOf(getInitial()), inner = countOf(shape.drop_front(getSummed() + 1));
  auto lineOf = [&](int64_t i) { return i / inner / shape[getSummed()] * inner + i % inner; };
  Elements result(countOf(shape)), state(operands[4], operands[4] + size);
  for (int64_t done = 0; done < shape[0]; ++done) {
    int64_t start = (getReverse() ? int64_t(shape[0]) - 1 - done : done) * size;
    Elements sums(size / shape[getSummed()]);
    for (int64_t i = 0; i < size; ++i)
      sums[lineOf(i)] += decayed(operands[3][start + i], state[i]);
    for (int64_t i = 0, at = start; i < size; ++i, ++at)
      result[at] = state[i] =
          decayed(operands[0][at], state[i]) + operands[1][at] + operands[2][at] * sums[lineOf(i)];
  }
  return {result};
}

SmallVector<Term> FeedbackScanOp::decompose(OpSite site) {
  int64_t summed = int64_t(getSummed()) - 1;
  LoopOp loop =
      buildLoop(site, site(getInitial()), site(getOperands().drop_back()), shapeOf(getResult())[0],
                getReverse(), [&](ArrayRef<Term> h, ArrayRef<Term> x) -> SmallVector<Term> {
                  Term sum = decayed(x[3], h[0]).sum(summed).spread(summed, h[0].shape());
                  return {decayed(x[0], h[0]) + x[1] + x[2] * sum};
                });
  return {loop.afterSteps(site(loop.getResult(0)))};
}

LogicalResult MatrixScanOp::verify() {
  if (rankOf(getQ()) != 4 || rankOf(getV()) != 4 ||
      shapeOf(getQ()).drop_back() != shapeOf(getV()).drop_back() ||
      elementOf(getQ()) != elementOf(getV()) ||
      (getErase() && getErase().getType() != getK().getType()))
    return emitOpError("needs q, k and erase [B, H, T, K] and v [B, H, T, V], of one element type");
  Type wide = accumulatorType(elementOf(getQ()));
  ArrayRef<Extent> keys = shapeOf(getK());
  auto is = [&](Value x, ArrayRef<Extent> shape) { return x.getType() == tensorType(shape, wide); };
  if (!is(getInitial(), {keys[0], keys[1], keys[3], shapeOf(getV())[3]}))
    return emitOpError("needs a state [B, H, K, V] of ") << wide;
  if (getRates() && (getErase() || !is(getRates(), shapeOf(getInitial()).drop_front())))
    return emitOpError("needs rates [H, K, V] like its state, and then no erase");
  if (getRates() ? !is(getDecay(), shapeOf(getV()))
                 : !is(getDecay(), keys) && !is(getDecay(), resized(keys, 3, 1)))
    return emitOpError("needs a decay for each head or key, or with rates for each value, of ")
           << wide;
  return success();
}

SmallVector<Elements> MatrixScanOp::evaluate(Operands operands) {
  ArrayRef<Extent> shape = shapeOf(getK());
  int64_t heads = shape[1], steps = shape[2], keys = shape[3], values = shapeOf(getV())[3];
  int64_t decays = shapeOf(getDecay())[3];
  auto at = [&](int operand, int64_t index) { return operands[operand][index].real(); };
  Elements y(countOf(getY())), last(operands[4], operands[4] + countOf(getLast()));
  for (int64_t step = 0; step < shape[0] * heads * steps; ++step)
    for (int64_t j = 0, row = step / steps; j < values; ++j) {
      auto state = [&](int64_t i) -> Scalar & { return last[(row * keys + i) * values + j]; };
      double written = at(2, step * values + j);
      for (int64_t i = 0; getErase() && i < keys; ++i)
        written -= decayed(at(5, step * keys + i), state(i)).real();
      for (int64_t i = 0; i < keys; ++i) {
        double decay =
            getRates()
                ? std::exp(at(3, step * values + j) * at(5, (row % heads * keys + i) * values + j))
                : at(3, step * decays + i % decays);
        state(i) = decayed(decay, state(i)) + at(1, step * keys + i) * written;
        y[step * values + j] += at(0, step * keys + i) * state(i).real();
      }
    }
  return {y, last};
}

SmallVector<Term> MatrixScanOp::decompose(OpSite site) {
  constexpr int64_t time = 2;
  Term initial = site(getInitial());
  ArrayRef<Extent> shape = initial.shape();
  SmallVector<Term> sequences;
  for (Value x : SmallVector<Value>{getQ(), getK(), getV(), getDecay(), getErase()})
    if (x)
      sequences.push_back(site(x).to(initial.element()).moveAxis(time, 0));
  auto alongKeys = [&](Term x) { return x.arrange({0, 1, 2}, shape); };
  auto alongValues = [&](Term x) { return x.arrange({0, 1, 3}, shape); };
  LoopOp loop =
      buildLoop(site, initial, sequences, sequences[0].size(0), false,
                [&](ArrayRef<Term> carried, ArrayRef<Term> x) -> SmallVector<Term> {
                  Term state = carried[0];
                  Term written = getErase() ? x[2] - decayed(alongKeys(x[4]), state).sum(2) : x[2];
                  Term decay = getRates()
                                   ? exp(alongValues(x[3]) * site(getRates()).broadcast(shape))
                                   : alongKeys(x[3]);
                  Term next = decayed(decay, state) + alongKeys(x[1]) * alongValues(written);
                  return {next, (alongKeys(x[0]) * next).sum(2)};
                });
  return {site(loop.getResult(1)).moveAxis(0, time).to(elementOf(getY())),
          loop.atEnd(site(loop.getResult(0)))};
}

} // namespace mlir::ssm
