#include "dialect/ops/product/LibraryEpilogue.h"

namespace mlir::ssm {
namespace {

template <class Op>
Op onlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : Op();
}

/// `sum` rounded to the operands' half-precision type, if nothing else uses it. Otherwise `sum`.
Value rounded(Value sum, Type operand) {
  auto convert = onlyUser<ConvertOp>(sum);
  return convert && isHalf(operand) && elementOf(convert) == operand ? convert : sum;
}

/// The load that gives `term` once rounded to the type `stored`, as the library rounds a bias.
LoadOp loadBehind(Value term, Type stored) {
  if (auto widen = term.getDefiningOp<ConvertOp>(); widen && isHalf(stored))
    term = widen->getOperand(0);
  if (elementOf(term) != stored)
    return {};
  if (auto convert = term.getDefiningOp<ConvertOp>())
    term = convert->getOperand(0);
  return isa<FloatType>(elementOf(term)) ? term.getDefiningOp<LoadOp>() : LoadOp();
}

} // namespace

LibraryEpilogue LibraryEpilogue::of(Value sum, Type operand, function_ref<bool(LoadOp)> isBias) {
  if (auto add = onlyUser<AddOp>(sum)) {
    Value result = rounded(add, operand);
    Value term = add->getOperand(add->getOperand(0) == sum ? 1 : 0);
    if (LoadOp bias = loadBehind(term, elementOf(result)); bias && isBias(bias))
      return {result, bias};
  }
  Value result = rounded(sum, operand);
  // A weight's gradient is rounded only to be widened and stored, which the library can skip.
  if (auto widen = onlyUser<ConvertOp>(result);
      widen && elementOf(widen) == elementOf(sum) && onlyUser<StoreOp>(widen))
    result = widen;
  return {result, {}};
}

} // namespace mlir::ssm
