// An exchange hands row-major memory to the caller. Nothing is fused into it, so it is never moved.

#include "dialect/launch/Builder.h"

namespace mlir::ssm {

FusionRules ExchangeOp::fusionRules() { return FusionRules::unfused(2); }

void ExchangeOp::lower(LaunchBuilder &launches, const Group &) {
  launches.launch<ExchangeLaunch>(getLoc(),
                                  {launches.pointerTo(getReady(), false),
                                   launches.pointerTo(getSource(), false),
                                   launches.pointerTo(*this, true)},
                                  getNumber());
}

} // namespace mlir::ssm
