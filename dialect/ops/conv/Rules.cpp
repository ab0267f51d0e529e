// The rules of long_conv, long_conv_adjoint and long_corr. The three are one trilinear form, so
// each rule is written once, over the factors y, u and k.

#include "dialect/ops/conv/Factors.h"

namespace mlir::ssm {
namespace {

enum Factor { Y, U, K }; // In the order of ConvResult.

LogicalResult verifyFactors(Operation *op, const ConvolutionFactors &f) {
  if (rankOf(f.y) == 0 || rankOf(f.u) != rankOf(f.y) || rankOf(f.k) != rankOf(f.y))
    return op->emitOpError("needs signals and a filter of one rank, with time last");
  if (shapeOf(f.u).drop_back() != shapeOf(f.y).drop_back())
    return op->emitOpError("has signals whose leading dimensions differ");
  if (!broadcastsOver(f.y, shapeOf(f.k).drop_back()))
    return op->emitOpError("has a filter whose leading dimensions differ from the signals'");
  if (f.offset < 0 || f.offset >= shapeOf(f.u).back() + shapeOf(f.k).back() - 1)
    return op->emitOpError("has an offset outside the convolution");
  return success();
}

/// The direct sum. The operands are the factors other than `wanted`, in the order y, u, k.
Elements evaluateFactor(const ConvolutionFactors &f, Factor wanted, Operands operands) {
  std::array<Value, 3> values{f.y, f.u, f.k};
  ArrayRef<Extent> rows = shapeOf(f.y).drop_back();
  std::array starts{rowMajor(f.y, ownIndex(f.y)), rowMajor(f.u, ownIndex(f.u)),
                    rowMajor(f.k, ownIndex(f.k))};
  int64_t outputs = shapeOf(f.y).back(), inputs = shapeOf(f.u).back(), taps = shapeOf(f.k).back();
  Elements result(countOf(values[wanted]));
  forEachElement<3>(rows, starts, [&](int64_t y, int64_t u, int64_t k) {
    for (int64_t t = 0; t < outputs; ++t)
      for (int64_t s = 0; s < inputs; ++s) {
        int64_t tap = t + f.offset - s;
        std::array<int64_t, 3> at{y + t, u + s, k + tap};
        if (tap >= 0 && tap < taps)
          result[at[wanted]] += operands[0][at[wanted == Y ? U : Y]].real() *
                                operands[1][at[wanted == K ? U : K]].real();
      }
  });
  return result;
}

/// Each derivative is another of the three ops, with the cotangent in place of the result.
Value pullBackFactor(const ConvolutionFactors &f, Factor result, unsigned operand, Term g) {
  std::array<Value, 3> x{f.y, f.u, f.k};
  x[result] = g;
  unsigned wanted = operand + (operand >= result);
  return convolve(ConvResult(wanted), shapeOf(x[wanted]), g.site(x[wanted == Y ? U : Y]),
                  g.site(x[wanted == K ? U : K]), f.offset, f.tensorCores);
}

} // namespace

Term convolve(ConvResult wanted, ArrayRef<Extent> shape, Term a, Term b, Extent offset,
              bool tensorCores) {
  if (wanted == ConvResult::Output)
    return a.site.make<LongConvOp>(shape, a.element(), a, b, offset, tensorCores);
  if (wanted == ConvResult::Input)
    return a.site.make<LongConvAdjointOp>(shape, a.element(), a, b, offset, tensorCores);
  return a.site.make<LongCorrOp>(shape, a.element(), a, b, offset, tensorCores);
}

bool broadcastsOver(Value signal, ArrayRef<Extent> filters) {
  return llvm::equal(filters, shapeOf(signal).drop_back(),
                     [](Extent filter, Extent rows) { return filter == rows || filter == 1; });
}

Extent ConvolutionFactors::transformSize() const {
  Extent inputs = shapeOf(u).back(), taps = shapeOf(k).back();
  return larger(larger(inputs, taps),
                larger(offset + shapeOf(y).back(), inputs + taps - 1 - offset));
}

#define SSM_CONVOLUTION_RULES(Op, result, y, u, k)                                                 \
  ConvolutionFactors Op::factors() { return {y, u, k, getOffset(), getTensorCores()}; }            \
  LogicalResult Op::verify() { return verifyFactors(*this, factors()); }                           \
  Elements Op::evaluate(Operands x) { return evaluateFactor(factors(), result, x); }               \
  Value Op::pullBack(unsigned i, Term g) { return pullBackFactor(factors(), result, i, g); }

SSM_CONVOLUTION_RULES(LongConvOp, Y, *this, getU(), getK())
SSM_CONVOLUTION_RULES(LongConvAdjointOp, U, getY(), *this, getK())
SSM_CONVOLUTION_RULES(LongCorrOp, K, getY(), getU(), *this)

} // namespace mlir::ssm
