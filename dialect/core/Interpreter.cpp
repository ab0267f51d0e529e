#include "dialect/core/Interpreter.h"

namespace mlir::ssm {

SmallVector<Elements> interpretBlock(Block &block, ArrayRef<Elements> arguments,
                                     bool roundEveryOp) {
  struct Held {
    Elements elements;
    unsigned usesLeft;
  };
  DenseMap<Value, Held> held;
  for (auto [argument, elements] : llvm::zip_equal(block.getArguments(), arguments))
    held[argument] = {elements, argument.getNumUses()};

  for (Operation &op : block.without_terminator()) {
    auto operands = llvm::map_to_vector(
        op.getOperands(), [&](Value x) { return std::as_const(held[x].elements).data(); });
    SmallVector<Elements> results;
    if (auto several = dyn_cast<Evaluated>(op))
      results = roundEveryOp ? several.evaluateRounded(operands) : several.evaluate(operands);
    else
      results.push_back(cast<Computation>(op).evaluate(operands));
    for (Value operand : op.getOperands())
      if (--held[operand].usesLeft == 0)
        held.erase(operand);
    for (auto [result, elements] : llvm::zip_equal(op.getResults(), results)) {
      if (Type element = elementOf(result); roundEveryOp || !isInexact(element))
        for (Scalar &number : elements)
          number = roundTo(element, number);
      held[result] = {std::move(elements), result.getNumUses()};
    }
  }

  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value x) { return held[x].elements; });
}

FailureOr<SmallVector<Elements>> interpret(func::FuncOp function, ArrayRef<Elements> arguments,
                                           bool roundEveryOp) {
  auto check = [](Operation *op) -> WalkResult {
    if (!isa<Computation, Evaluated>(op) && !op->hasTrait<OpTrait::IsTerminator>())
      return op->emitOpError("has no meaning as a value; run functionalize first");
    return WalkResult::advance();
  };
  if (function.getBody().walk<WalkOrder::PreOrder>(check).wasInterrupted())
    return failure();
  return interpretBlock(function.front(), arguments, roundEveryOp);
}

LogicalResult interpret(func::FuncOp function, PortValues &values, bool roundEveryOp) {
  auto at = [&](const Port &port) -> Elements & { return values[{port.role, port.name}]; };
  auto arguments = llvm::map_to_vector(function.getArguments(),
                                       [&](BlockArgument x) { return at(argumentPort(x)); });
  auto results = interpret(function, arguments, roundEveryOp);
  if (succeeded(results))
    for (auto [index, elements] : llvm::enumerate(*results))
      at(resultPort(function, index)) = std::move(elements);
  return results;
}

Scalar combined(Combine how, Scalar a, Scalar b) {
  if (how == Combine::Sum || how == Combine::Product)
    return how == Combine::Sum ? a + b : a.real() * b.real();
  bool wins = how == Combine::Max ? b.real() > a.real() : b.real() < a.real();
  return wins || std::isnan(b.real()) ? b : a;
}

} // namespace mlir::ssm
