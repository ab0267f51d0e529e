// An exchange hands row-major memory to the caller. Nothing is fused into it, so it is never moved.

#include "dialect/launch/Builder.h"
#include "dialect/launch/Simulator.h"

namespace mlir::ssm {

FusionRules ExchangeOp::fusionRules() { return FusionRules::unfused(2); }

void ExchangeOp::lower(LaunchBuilder &launches, const Group &) {
  launches.launch<ExchangeLaunch>(getLoc(),
                                  {launches.pointerTo(getReady(), false),
                                   launches.pointerTo(getSource(), false),
                                   launches.pointerTo(*this, true)},
                                  getNumber());
}

/// The simulated process is alone, so a collective is a copy.
void ExchangeLaunch::simulate(SimulatedLaunch &run) {
  run.write(2, run.read(1, countOf(run.buffers[2]->getOperand(0))));
}

} // namespace mlir::ssm
