// exchange, which hands row-major memory to the caller. Nothing joins it, so it keeps its place.

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {
namespace {

void lowerExchange(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<ExchangeOp>(group.anchor);
  lowering.launch(op.getLoc(), "exchange", {},
                  {lowering.aggregate("", {int64_t(op.getNumber())}),
                   lowering.pointerTo(op.getReady(), false),
                   lowering.pointerTo(op.getSource(), false), lowering.pointerTo(op, true)});
}

} // namespace

const Template exchangeTemplate{rowMajorOnly, lowerExchange, /*takesEpilogue=*/false};

} // namespace mlir::ssm
