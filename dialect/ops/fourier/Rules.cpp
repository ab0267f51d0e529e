// The rules of rfft, irfft and fft.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// The discrete Fourier transform of one size, by Cooley and Tukey's splitting on each prime
/// factor.
class Transform {
public:
  Transform(int64_t size, bool inverse, const APFloat &scale) : scale(scale.convertToDouble()) {
    for (int64_t k = 0; k < size; ++k)
      roots.push_back(std::polar(1.0, (inverse ? 2 : -2) * llvm::numbers::pi * k / size));
  }

  Elements operator()(const Scalar *row) const {
    Elements result = split(row, 1);
    for (Scalar &bin : result)
      bin *= scale;
    return result;
  }

private:
  Elements split(const Scalar *x, size_t stride) const {
    size_t size = roots.size() / stride, radix = 2;
    if (size == 1)
      return {*x};
    while (size % radix != 0)
      ++radix;
    Elements result(size);
    for (size_t r = 0; r < radix; ++r) {
      Elements part =
          size == radix ? Elements{x[r * stride]} : split(x + r * stride, stride * radix);
      for (size_t k = 0; k < size; ++k)
        result[k] += part[k % part.size()] * roots[r * k % size * stride];
    }
    return result;
  }

  Elements roots;
  double scale;
};

Inferred halfSpectrumOf(Value signal) {
  if (rankOf(signal) == 0)
    return {"needs a signal [..., n]"};
  return {replaced(shapeOf(signal), rankOf(signal) - 1, 1, {shapeOf(signal).back() / 2 + 1, 2}),
          elementOf(signal)};
}

/// Time may be any of the axes that come before those of the transform.
FailureOr<Axes> leadingAxis(int64_t time, int64_t leading) {
  if (time >= leading)
    return failure();
  return Axes{time};
}

/// A half spectrum times `factor` in every bin that stands for two of the whole spectrum.
Term scaleMirroredBins(Term spectrum, int64_t size, double factor) {
  Term bin = spectrum.site.iota(spectrum.shape(), spectrum.rank() - 2);
  Term single = equal(bin, 0) | equal(bin * 2, bin.likeRuntime(double(size)));
  return select(single, spectrum, spectrum * factor);
}

} // namespace

Inferred RfftOp::infer(Adaptor op) { return halfSpectrumOf(op.getSource()); }
FailureOr<Axes> RfftOp::operandTimeAxes(int64_t time) {
  return leadingAxis(time, rankOf(*this) - 2);
}

Elements RfftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(getSource()).back();
  Transform transform(size, false, getScale());
  Elements bins;
  for (int64_t at = 0; at < countOf(getSource()); at += size)
    llvm::append_range(bins, ArrayRef(transform(operands[0] + at)).take_front(size / 2 + 1));
  return splitPairs(bins);
}

Value RfftOp::pullBack(unsigned, Term g) {
  ArrayRef<int64_t> shape = shapeOf(getSource());
  return g.site.make<IrfftOp>(shape, g.element(), scaleMirroredBins(g, shape.back(), 0.5),
                              getScale());
}

LogicalResult IrfftOp::verify() {
  if (halfSpectrumOf(*this).type != getSource().getType())
    return emitOpError("needs a signal [..., n] and a spectrum [..., n/2 + 1, 2]");
  return success();
}

FailureOr<Axes> IrfftOp::operandTimeAxes(int64_t time) {
  return leadingAxis(time, rankOf(*this) - 1);
}

Elements IrfftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(*this).back(), bins = size / 2 + 1;
  Transform transform(size, true, getScale());
  Elements result;
  for (int64_t at = 0; at < countOf(getSource()); at += 2 * bins) {
    Elements row = joinPairs(operands[0] + at, bins);
    for (int64_t k = bins; k < size; ++k)
      row.push_back(std::conj(row[size - k]));
    for (Scalar sample : transform(row.data()))
      result.emplace_back(sample.real());
  }
  return result;
}

Value IrfftOp::pullBack(unsigned, Term g) {
  return scaleMirroredBins(g.site.infer<RfftOp>(g, getScale()), g.size(-1), 2);
}

LogicalResult FftOp::verify() {
  if (rankOf(*this) < 2 || shapeOf(*this).back() != 2)
    return emitOpError("needs a source and a result of one shape [..., n, 2]");
  return success();
}

FailureOr<Axes> FftOp::operandTimeAxes(int64_t time) {
  return leadingAxis(time, rankOf(*this) - 2);
}

Elements FftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(*this).drop_back().back();
  Transform transform(size, getInverse(), getScale());
  Elements bins;
  for (int64_t at = 0; at < countOf(*this); at += 2 * size)
    llvm::append_range(bins, transform(joinPairs(operands[0] + at, size).data()));
  return splitPairs(bins);
}

Value FftOp::pullBack(unsigned, Term g) {
  return g.site.infer<FftOp>(g, getScale(), !getInverse());
}

const Family fourierFamily{};

} // namespace mlir::ssm
