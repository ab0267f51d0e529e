// Sets apart the work of a stream that depends only on its weights, so that it can be done once.
#pragma once

#include "dialect/Ops.h"

namespace mlir::ssm {

/// The values of a stream's forward that depend on a weight, and on no input and no symbolic size.
/// It is empty for any other function.
DenseSet<Value> valuesOfWeights(func::FuncOp function);

/// Whether `value` is among `ofWeights`, and something that is not reads it or a view of it.
bool isReadInEachBlock(Value value, const DenseSet<Value> &ofWeights);

/// Moves the launches of a stream's forward that read only weights, or what such launches wrote, to
/// its start. Returns their buffers that other launches read, which must keep their memory.
SetVector<Value> hoistPreparingLaunches(func::FuncOp function);

/// How many launches that has moved.
int64_t countPreparingLaunches(func::FuncOp function);

} // namespace mlir::ssm
