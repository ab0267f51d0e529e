// A transform that is not part of a convolution works on row-major memory, and fuses with nothing.

#include "dialect/launch/Builder.h"

namespace mlir::ssm {
namespace {

/// `signal` is the shape of the side that is not a half spectrum, without an axis of parts.
template <class Op>
void launchFft(LaunchBuilder &launches, Op op, FftKind kind, ArrayRef<int64_t> signal) {
  launches.launch<FftLaunch>(
      op.getLoc(), {launches.pointerTo(op.getSource(), false), launches.pointerTo(op, true)},
      elementOf(op), kind, ssmc::FftShape{countOf(signal.drop_back()), signal.back()},
      op.getScale());
}

} // namespace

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

FusionRules RfftOp::fusionRules() { return FusionRules::unfused(1); }
FusionRules IrfftOp::fusionRules() { return FusionRules::unfused(1); }
FusionRules FftOp::fusionRules() { return FusionRules::unfused(1); }

} // namespace mlir::ssm
