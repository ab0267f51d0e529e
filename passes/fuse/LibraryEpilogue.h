// Finds how much of a product's epilogue cuBLASLt can do: add a bias, round, and store.
#pragma once

#include "passes/fuse/Stage.h"

namespace mlir::ssm {

struct LibraryEpilogue {
  /// What the library would give: a value of the stage, on which alone the rest depends.
  Value result;
  /// The load of what is added to the sum, if anything is.
  LoadOp bias;

  /// `sum` is an argument of the stage, and `operand` the element type of the product's operands.
  /// Only a load that `isBias` accepts can be the bias.
  static LibraryEpilogue of(Value sum, Type operand, function_ref<bool(LoadOp)> isBias);
};

} // namespace mlir::ssm
