// The three ops beneath torch.fft. A transform over several axes is one over each in turn.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// `normalization` is 0 for none, 1 for the root of the size and 2 for the size.
Real scaleOf(const Node &n, Extent size) {
  int64_t mode = n.arg("normalization").integer();
  n.require(mode >= 0 && mode <= 2, "a normalization of 0, 1 or 2");
  return mode == 0 ? 1.0 : 1.0 / (mode == 1 ? Real(size).squareRoot() : Real(size));
}

/// The operand in at least single precision, and the axes to transform.
std::pair<Term, Axes> operandOf(const Node &n, bool complex) {
  Term x = n.tensor();
  Axes axes = n.axes("dim", x.rank());
  n.require(!axes.empty() && isInexact(x.element()) && isComplex(x) == complex,
            complex ? "an axis of a complex tensor" : "an axis of a real tensor");
  return {x.widened(), axes};
}

Term transformComplex(const Node &n, Term x, ArrayRef<int64_t> axes, bool inverse) {
  int64_t last = x.rank() - 1;
  for (int64_t axis : axes) {
    Term pairs = asReal(x.moveAxis(axis, last));
    pairs = n.site.infer<FftOp>(pairs, scaleOf(n, x.size(axis)), inverse);
    x = asComplex(pairs).moveAxis(last, axis);
  }
  return x;
}

Results realToComplex(const Node &n) {
  auto [x, axes] = operandOf(n, false);
  if (!n.arg("onesided").flag())
    return transformComplex(n, x.to(ComplexType::get(x.element())), axes, false);
  int64_t axis = axes.pop_back_val(), last = x.rank() - 1;
  Extent size = x.size(axis);
  Term spectrum = asComplex(n.site.infer<RfftOp>(x.moveAxis(axis, last), scaleOf(n, size)));
  return transformComplex(n, spectrum.moveAxis(last, axis), axes, false);
}

Results complexToReal(const Node &n) {
  auto [x, axes] = operandOf(n, true);
  int64_t axis = axes.pop_back_val(), last = x.rank() - 1;
  Extent size = n.bounded(n.arg("last_dim_size").extent());
  x = transformComplex(n, x, axes, true).moveAxis(axis, last);
  Term pairs = asReal(x.pad(last, 0, size / 2 + 1 - x.size(last)));
  return n.site
      .make<IrfftOp>(resized(x.shape(), last, size), pairs.element(), pairs, scaleOf(n, size))
      .moveAxis(last, axis);
}

} // namespace

void addFourier(Lowerings &table) {
  table["aten._fft_r2c"] = {realToComplex};
  table["aten._fft_c2r"] = {complexToReal};
  table["aten._fft_c2c"] = {[](const Node &n) -> Results {
    auto [x, axes] = operandOf(n, true);
    return transformComplex(n, x, axes, !n.arg("forward").flag());
  }};
}

} // namespace mlir::ssm::importer
