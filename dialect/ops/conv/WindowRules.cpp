// The rules of conv, conv_adjoint and corr. The three are one trilinear form, so each rule is
// written once, over the factors y, x and w.

#include "dialect/ops/conv/Windows.h"

namespace mlir::ssm {
namespace {

LogicalResult verifyFactors(Operation *op, const WindowFactors &f) {
  int64_t rank = f.spatialAxes() + 2;
  if (rank < 3 || rank > 4 || rankOf(f.y) != rank || rankOf(f.x) != rank || rankOf(f.w) != rank ||
      f.padding.size() != f.strides.size() || f.dilations.size() != f.strides.size())
    return op->emitOpError("needs one or two spatial axes, each with its stride, padding and "
                           "dilation");
  Type element = elementOf(op->getOperand(0));
  if (elementOf(op->getOperand(1)) != element ||
      elementOf(op->getResult(0)) != accumulatorType(element))
    return op->emitOpError("needs operands of one element type, and a result of its accumulator "
                           "type");
  ArrayRef<Extent> y = shapeOf(f.y), x = shapeOf(f.x), w = shapeOf(f.w);
  if (y[0] != x[0] || y[1] != w[0] || x[1].hint() % w[1].hint() != 0 ||
      w[0].hint() % (x[1].hint() / w[1].hint()) != 0)
    return op->emitOpError("needs one batch, and channels that match the filter's in whole groups");
  for (auto [stride, padding, dilation] : llvm::zip_equal(f.strides, f.padding, f.dilations))
    if (stride.hint() < 1 || dilation.hint() < 1 || padding.hint() < 0)
      return op->emitOpError("needs positive strides and dilations, and no negative padding");
  return success();
}

/// Each place of y that reads one of x along this axis, with that place and the tap.
SmallVector<std::array<int64_t, 3>> termsAlong(const WindowAxis &axis) {
  SmallVector<std::array<int64_t, 3>> terms;
  for (int64_t p : llvm::seq<int64_t>(axis.y))
    for (int64_t tap : llvm::seq<int64_t>(axis.taps))
      if (int64_t s = p * axis.stride - axis.padding + tap * axis.dilation; s >= 0 && s < axis.x)
        terms.push_back({p, s, tap});
  return terms;
}

/// The direct sum. `given` has the elements of y, x and w, but for the one that it computes.
Elements evaluateFactor(WindowFactors f, ConvResult computes, std::array<const Scalar *, 3> given) {
  auto [batch, groups, inputs, outputs, rows, columns] = f.shape();
  std::array<int64_t, 3> pitches{columns.y, columns.x, columns.taps};
  SmallVector<std::array<int64_t, 3>> terms, across = termsAlong(columns);
  for (auto row : termsAlong(rows))
    for (auto column : across)
      terms.push_back({row[0] * pitches[0] + column[0], row[1] * pitches[1] + column[1],
                       row[2] * pitches[2] + column[2]});

  Strides y = denseStrides(shapeOf(f.y)), x = denseStrides(shapeOf(f.x)),
          w = denseStrides(shapeOf(f.w));
  int wanted = int(computes), a = (wanted + 1) % 3, b = (wanted + 2) % 3;
  Elements result(countOf(f.factor(computes)));
  forEachElement<3>({batch, groups, outputs, inputs},
                    {Strided{0, {y[0], outputs * y[1], y[1], 0}},
                     Strided{0, {x[0], inputs * x[1], 0, x[1]}},
                     Strided{0, {0, outputs * w[0], w[0], w[1]}}},
                    [&](auto... starts) {
                      std::array<int64_t, 3> start{starts...};
                      for (const auto &at : terms)
                        result[start[wanted] + at[wanted]] +=
                            given[a][start[a] + at[a]].real() * given[b][start[b] + at[b]].real();
                    });
  return result;
}

/// Each derivative is another of the three ops, with the cotangent in place of the result.
Value pullBackFactor(WindowFactors f, ConvResult computes, ConvResult wanted, Term g) {
  Value operand = f.factor(wanted);
  f.factor(computes) = g.to(elementOf(operand));
  return slideWindows(g.site, wanted, shapeOf(operand), f).to(elementOf(operand));
}

/// Time may be the batch, or an axis along which the filter takes each place by itself.
FailureOr<Axes> timeAxesOf(const WindowFactors &f, int64_t time) {
  if (time == 1 ||
      (time > 1 && (shapeOf(f.w)[time] != 1 || f.strides[time - 2] != 1 ||
                    f.padding[time - 2] != 0 || shapeOf(f.x)[time] != shapeOf(f.y)[time])))
    return failure();
  return Axes{-1, time};
}

} // namespace

WindowShape WindowFactors::shape() const {
  auto along = [&](int64_t i) -> WindowAxis {
    if (i < 0)
      return {1, 1, 1, 1, 0, 1};
    return {shapeOf(x)[i + 2], shapeOf(y)[i + 2], shapeOf(w)[i + 2],
            strides[i],        padding[i],        dilations[i]};
  };
  // The kernels bound their workspace over batches and lengths, so the filter's sizes are fixed.
  int64_t inputs = shapeOf(w)[1], groups = int64_t(shapeOf(x)[1]) / inputs;
  WindowShape made{shapeOf(x)[0],
                   groups,
                   inputs,
                   int64_t(shapeOf(w)[0]) / groups,
                   along(spatialAxes() - 2),
                   along(spatialAxes() - 1)};
  for (WindowAxis *axis : {&made.rows, &made.columns})
    for (Extent *size : {&axis->taps, &axis->stride, &axis->dilation})
      *size = int64_t(*size);
  return made;
}

Term slideWindows(OpSite site, ConvResult computes, ArrayRef<Extent> shape,
                  const WindowFactors &f) {
  auto make = [&]<class Op>(Value a, Value b) {
    return site.make<Op>(shape, accumulatorType(elementOf(a)), a, b, f.strides, f.padding,
                         f.dilations, f.tf32);
  };
  if (computes == ConvResult::Output)
    return make.operator()<ConvOp>(f.w, f.x);
  if (computes == ConvResult::Input)
    return make.operator()<ConvAdjointOp>(f.w, f.y);
  return make.operator()<CorrOp>(f.y, f.x);
}

#define SSM_WINDOW_RULES(Op, computes, first, second, y, x, w)                                     \
  WindowFactors Op::factors() {                                                                    \
    return {y, x, w, Shape(getStrides()), Shape(getPadding()), Shape(getDilations()), getTf32()};  \
  }                                                                                                \
  LogicalResult Op::verify() { return verifyFactors(*this, factors()); }                           \
  Elements Op::evaluate(Operands operands) {                                                       \
    std::array<const Scalar *, 3> given{};                                                         \
    given[int(ConvResult::first)] = operands[0];                                                   \
    given[int(ConvResult::second)] = operands[1];                                                  \
    return evaluateFactor(factors(), ConvResult::computes, given);                                 \
  }                                                                                                \
  Value Op::pullBack(unsigned operand, Term g) {                                                   \
    return pullBackFactor(factors(), ConvResult::computes,                                         \
                          operand ? ConvResult::second : ConvResult::first, g);                    \
  }

SSM_WINDOW_RULES(ConvOp, Output, Filter, Input, *this, getX(), getW())
SSM_WINDOW_RULES(ConvAdjointOp, Input, Filter, Output, getY(), *this, getW())
SSM_WINDOW_RULES(CorrOp, Filter, Output, Input, getY(), getX(), *this)

FailureOr<Axes> ConvOp::operandTimeAxes(int64_t time) { return timeAxesOf(factors(), time); }
FailureOr<Axes> ConvAdjointOp::operandTimeAxes(int64_t time) { return timeAxesOf(factors(), time); }

} // namespace mlir::ssm
