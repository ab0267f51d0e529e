// exchange, which hands row-major memory to the caller. Nothing joins it, so it keeps its place.

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {
namespace {

void lowerExchange(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto op = cast<ExchangeOp>(group.anchor);
  auto pointer = [&](Value value) {
    return lowering.aggregate("", lowering.memoryOf(value, ownIndex(value)), {}, value == op);
  };
  lowering.launch(op.getLoc(), "exchange", {},
                  {lowering.aggregate("", {int64_t(op.getNumber())}), pointer(op.getReady()),
                   pointer(op.getSource()), pointer(op)});
}

} // namespace

const Template exchangeTemplate{rowMajorOnly, lowerExchange, /*takesEpilogue=*/false};

} // namespace mlir::ssm
