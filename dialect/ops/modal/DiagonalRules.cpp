// The rules of diagonal_conv and diagonal_corr. Both mean the recurrence s <- exp(x) s + u. Second
// derivatives are rare, so those of diagonal_corr go through the general convolutions.

#include "dialect/ops/conv/Factors.h"
#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

constexpr int64_t correlationValues = 5;

constexpr StringLiteral systemShapes = "needs a signal [..., L] and modes [..., N, 2]";

bool isSystem(Value signal, Value modes) {
  return rankOf(signal) > 0 && rankOf(modes) == rankOf(signal) + 1 && shapeOf(modes).back() == 2 &&
         broadcastsOver(signal, shapeOf(modes).drop_back(2));
}

/// Calls `visit(start, filter)` with the position of each row of `signal`, and its filter's number.
template <class Visit>
void forEachRow(Value signal, Value modes, Visit visit) {
  ArrayRef<Extent> filters = shapeOf(modes).drop_back(2);
  std::array<Strided, 2> starts{{{0, denseStrides(shapeOf(signal))}, {0, denseStrides(filters)}}};
  for (auto [stride, size] : llvm::zip_equal(starts[1].strides, filters))
    stride = size == 1 ? Extent(0) : stride;
  forEachElement<2>(shapeOf(signal).drop_back(), starts, visit);
}

/// One of the two complex sums in a diagonal_corr's result.
Term moment(Term sums, int64_t order) {
  return complex(sums.pick(sums.rank() - 1, 2 * order), sums.pick(sums.rank() - 1, 2 * order + 1));
}

Term atLagZero(Term sums) { return sums.pick(sums.rank() - 1, correlationValues - 1); }

} // namespace

LogicalResult DiagonalConvOp::verify() {
  if (!isSystem(getU(), getX()))
    return emitOpError(systemShapes);
  if (shapeOf(getSkip()) != ArrayRef(replaced(shapeOf(getX()), rankOf(getX()) - 2, 2, {1})))
    return emitOpError("needs one skip for each filter");
  return success();
}

Elements DiagonalConvOp::evaluate(Operands operands) {
  int64_t length = shapeOf(*this).back(), count = shapeOf(getX()).drop_back().back();
  Elements v = joinPairs(operands[1], countOf(getV()) / 2), y(countOf(*this));
  Elements x = joinPairs(operands[2], countOf(getX()) / 2);
  forEachRow(*this, getX(), [&](int64_t start, int64_t filter) {
    for (int64_t at : llvm::seq(start, start + length))
      y[at] = operands[3][filter].real() * operands[0][at].real();
    for (int64_t mode : llvm::seq(filter * count, (filter + 1) * count)) {
      Scalar state, z = std::exp(x[mode]);
      for (int64_t step : llvm::seq(length)) {
        int64_t at = start + (getReverse() ? length - 1 - step : step);
        state = z * state + operands[0][at].real();
        y[at] += (v[mode] * state).real();
      }
    }
  });
  return y;
}

Value DiagonalConvOp::pullBack(unsigned operand, Term g) {
  if (operand == 0)
    return g.site.infer<DiagonalConvOp>(g, getV(), getX(), getSkip(), !getReverse());
  Term x = g.site(getX());
  Value later = g, earlier = getU();
  if (getReverse())
    std::swap(later, earlier);
  Term sums = g.site.infer<DiagonalCorrOp>(later, earlier, x);
  if (operand == 1)
    return asReal(conj(moment(sums, 0)));
  if (operand == 2)
    return asReal(conj(asComplex(g.site(getV())) * moment(sums, 1)));
  return atLagZero(sums).slice(x.rank() - 2, 0, 1);
}

Inferred DiagonalCorrOp::infer(Adaptor op) {
  if (!isSystem(op.getU(), op.getX()))
    return {systemShapes};
  return {resized(shapeOf(op.getX()), rankOf(op.getU()), correlationValues), elementOf(op.getX())};
}

Elements DiagonalCorrOp::evaluate(Operands operands) {
  int64_t length = shapeOf(getU()).back(), count = shapeOf(getX()).drop_back().back();
  Elements x = joinPairs(operands[2], countOf(getX()) / 2), result(countOf(*this));
  forEachRow(getU(), getX(), [&](int64_t start, int64_t filter) {
    for (int64_t mode : llvm::seq(filter * count, (filter + 1) * count)) {
      Scalar state, lagged, z = std::exp(x[mode]);
      for (int64_t at : llvm::seq(start, start + length)) {
        double y = operands[0][at].real(), u = operands[1][at].real();
        lagged = z * (lagged + state);
        state = z * state + u;
        std::array terms{state.real(), state.imag(), lagged.real(), lagged.imag(), u};
        for (auto [k, term] : llvm::enumerate(terms))
          result[mode * correlationValues + k] += y * term;
      }
    }
  });
  return result;
}

Value DiagonalCorrOp::pullBack(unsigned operand, Term g) {
  Term y = g.site(getY()), u = g.site(getU());
  int64_t time = u.rank() - 1;
  Shape shape = resized(g.shape().drop_back(), time, u.size(-1));
  if (operand == 2) {
    Term weighted = timesStep(g.site.make<LongCorrOp>(shape, u.element(), y, u));
    Term first = gradMul(moment(g, 0), project(weighted, getX()));
    return asReal(first + gradMul(moment(g, 1), project(timesStep(weighted), getX())));
  }
  auto kernel = [&](int64_t order) {
    return vandermonde(conj(moment(g, order)), getX(), u.size(-1), u.element());
  };
  Term k = atLagZero(g).sum({time}).spread({time}, shape).to(u.element());
  k = select(equal(g.site.iota(shape, time), 0), k, 0);
  k = k + kernel(0);
  k = k + timesStep(kernel(1));
  if (operand == 0)
    return g.site.make<LongConvOp>(u.shape(), u.element(), u, k);
  return g.site.make<LongConvAdjointOp>(u.shape(), u.element(), y, k);
}

} // namespace mlir::ssm
