// The rules of rfft, irfft and fft.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// Transforms every `stride`th element, by Cooley and Tukey's splitting on each prime factor.
Elements splitTransform(const Scalar *x, ArrayRef<Scalar> roots, size_t stride = 1) {
  size_t size = roots.size() / stride, radix = 2;
  if (size == 1)
    return {*x};
  while (size % radix != 0)
    ++radix;
  Elements result(size);
  for (size_t r = 0; r < radix; ++r) {
    Elements part = splitTransform(x + r * stride, roots, stride * radix);
    for (size_t k = 0; k < size; ++k)
      result[k] += part[k % part.size()] * roots[r * k % size * stride];
  }
  return result;
}

/// The first `kept` bins of the transform of each row of `size` numbers.
Elements transformRows(ArrayRef<Scalar> rows, int64_t size, int64_t kept, bool inverse,
                       Real scale) {
  Elements roots, bins;
  for (int64_t k : llvm::seq(size))
    roots.push_back(std::polar(1.0, (inverse ? 2 : -2) * llvm::numbers::pi * k / size));
  for (; !rows.empty(); rows = rows.drop_front(size))
    for (Elements all = splitTransform(rows.data(), roots);
         Scalar bin : ArrayRef(all).take_front(kept))
      bins.push_back(bin * scale.fixed());
  return bins;
}

Inferred halfSpectrumOf(Value signal) {
  if (rankOf(signal) == 0)
    return {"needs a signal [..., n]"};
  return {replaced(shapeOf(signal), rankOf(signal) - 1, 1, {shapeOf(signal).back() / 2 + 1, 2}),
          elementOf(signal)};
}

/// A half spectrum times `factor` in every bin that stands for two of the whole spectrum.
Term scaleMirroredBins(Term spectrum, Extent size, double factor) {
  Term bin = spectrum.site.iota(spectrum.shape(), spectrum.rank() - 2);
  Term single = equal(bin, 0) | equal(bin * 2, bin.likeRuntime(size));
  return select(single, spectrum, spectrum * factor);
}

} // namespace

Inferred RfftOp::infer(Adaptor op) { return halfSpectrumOf(op.getSource()); }

Elements RfftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(getSource()).back();
  ArrayRef rows(operands[0], countOf(getSource()));
  return splitPairs(transformRows(rows, size, size / 2 + 1, false, getScale()));
}

Value RfftOp::pullBack(unsigned, Term g) {
  ArrayRef<Extent> shape = shapeOf(getSource());
  return g.site.make<IrfftOp>(shape, g.element(), scaleMirroredBins(g, shape.back(), 0.5),
                              getScale());
}

LogicalResult IrfftOp::verify() {
  if (halfSpectrumOf(*this).type != getSource().getType())
    return emitOpError("needs a signal [..., n] and a spectrum [..., n/2 + 1, 2]");
  return success();
}

Elements IrfftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(*this).back(), bins = size / 2 + 1;
  Elements halves = joinPairs(operands[0], countOf(getSource()) / 2), rows;
  for (size_t at = 0; at < halves.size(); at += bins)
    for (int64_t k : llvm::seq(size))
      rows.push_back(k < bins ? halves[at + k] : std::conj(halves[at + size - k]));
  Elements samples = transformRows(rows, size, size, true, getScale());
  for (Scalar &sample : samples)
    sample.imag(0);
  return samples;
}

Value IrfftOp::pullBack(unsigned, Term g) {
  return scaleMirroredBins(g.site.infer<RfftOp>(g, getScale()), g.size(-1), 2);
}

Elements FftOp::evaluate(Operands operands) {
  int64_t size = shapeOf(*this).drop_back().back();
  Elements rows = joinPairs(operands[0], countOf(*this) / 2);
  return splitPairs(transformRows(rows, size, size, getInverse(), getScale()));
}

Value FftOp::pullBack(unsigned, Term g) {
  return g.site.infer<FftOp>(g, getScale(), !getInverse());
}

const Family fourierFamily{};

} // namespace mlir::ssm
