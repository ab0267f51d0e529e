// A score is what a search ranks: a pointwise function of a matrix product, such as a distance.
#pragma once

#include "dialect/ops/Match.h"

namespace mlir::ssm {

struct Score {
  /// Null unless `value` is monotone in each element of one large product, of whose operands just
  /// one has `axis`. A GPU relies on that to bound a score from a rounded product.
  static std::optional<Score> of(Value value, int64_t axis);

  /// The operand of the product that has the searched axis.
  unsigned codes() const {
    return llvm::is_contained(ContractOp(product).getRhsLabels(), column());
  }
  /// The label of the product that runs along the searched axis.
  int64_t column() const { return llvm::find(axes, axis) - axes.begin(); }

  ContractOp product;
  Axes axes; ///< The axis of the score along which each dimension of the product runs.
  int64_t axis;
  /// The product, and the pointwise ops and arranges of its size that the score is made of, with
  /// each after its operands.
  SetVector<Operation *> ops;
};

/// Whether all that is computed from `product` is within `ops`, or is read only by `readers`.
bool isEnclosed(ContractOp product, const SetVector<Operation *> &ops,
                function_ref<bool(Operation *)> readers);

/// Moves what `value` is computed from to before `place`. Fails, having moved nothing, if that
/// includes `place`, another search or a collective.
LogicalResult hoist(Value value, Operation *place);

} // namespace mlir::ssm
