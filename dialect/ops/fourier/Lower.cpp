// A transform that is not part of a convolution works on row-major memory, and fuses with nothing.

#include "dialect/launch/Builder.h"
#include "dialect/launch/Simulator.h"

namespace mlir::ssm {

/// `signal` is the shape of the side that is not a half spectrum, without an axis of parts.
template <class Op>
static void launchFft(LaunchBuilder &launches, Op op, FftKind kind, ArrayRef<Extent> signal) {
  launches.launch<FftLaunch>(
      op.getLoc(), {launches.pointerTo(op.getSource(), false), launches.pointerTo(op, true)},
      elementOf(op), kind, FftShape{countOf(signal.drop_back()), signal.back()}, op.getScale());
}

void RfftOp::lower(LaunchBuilder &launches, const Group &) {
  launchFft(launches, *this, FftKind::RealToComplex, shapeOf(getSource()));
}

void IrfftOp::lower(LaunchBuilder &launches, const Group &) {
  launchFft(launches, *this, FftKind::ComplexToReal, shapeOf(*this));
}

void FftOp::lower(LaunchBuilder &launches, const Group &) {
  launchFft(launches, *this, getInverse() ? FftKind::Inverse : FftKind::Forward,
            shapeOf(*this).drop_back());
}

void FftLaunch::simulate(SimulatedLaunch &run) {
  auto [rows, size] = getShape();
  if (getKind() == FftKind::RealToComplex) {
    Term x = run.read(0, {rows, size});
    run.write(1, x.site.infer<RfftOp>(x, getScale()));
  } else if (getKind() == FftKind::ComplexToReal) {
    Term x = run.read(0, {rows, size / 2 + 1, 2});
    run.write(1, x.site.make<IrfftOp>({rows, size}, x.element(), x, getScale()));
  } else {
    Term x = run.read(0, {rows, size, 2});
    run.write(1, x.site.infer<FftOp>(x, getScale(), getKind() == FftKind::Inverse));
  }
}

} // namespace mlir::ssm
