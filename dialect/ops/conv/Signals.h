// The stages of a kernel that convolves signals over (batch, channel, time).
#pragma once

#include "dialect/launch/Builder.h"

namespace mlir::ssm {

class Signals {
public:
  /// The leading axes along which `filter` changes are the channels, and the rest are the batch.
  Signals(Value signal, Value filter);

  Extents extents() const { return extentsOf(shape, coordinates); }
  SmallVector<Axes> loopOrders(ssmc::Target target) const;

  StageOp load(LaunchBuilder &launches, StringRef role, Value operand) const;
  StageOp store(LaunchBuilder &launches, const Group &group) const;

private:
  StageOp finish(StageOp stage, ArrayRef<int64_t> order) const;

  ArrayRef<Extent> shape;
  Coordinates coordinates;
};

} // namespace mlir::ssm
