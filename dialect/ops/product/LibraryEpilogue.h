// Finds how much of a product's epilogue cuBLASLt can do: add a bias, round, and store.
#pragma once

#include "dialect/launch/Stage.h"

namespace mlir::ssm {

struct LibraryEpilogue {
  /// The value of the stage that the library would store. The rest uses the sum only through it.
  Value result;
  /// The load of what is added to the sum, if anything is.
  LoadOp bias;

  /// `sum` is an argument of the stage, and `operand` the element type of the product's operands.
  /// Only a load that `isBias` accepts can be the bias.
  static LibraryEpilogue of(Value sum, Type operand, function_ref<bool(LoadOp)> isBias);
};

} // namespace mlir::ssm
