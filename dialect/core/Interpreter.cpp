#include "dialect/core/Interpreter.h"

namespace mlir::ssm {

FailureOr<SmallVector<Elements>> interpret(func::FuncOp function, ArrayRef<Elements> arguments,
                                           bool roundEveryOp) {
  struct Held {
    Elements elements;
    unsigned usesLeft;
  };
  DenseMap<Value, Held> held;
  for (auto [argument, elements] : llvm::zip_equal(function.getArguments(), arguments))
    held[argument] = {elements, argument.getNumUses()};

  for (Operation &op : function.front().without_terminator()) {
    if (!isa<Computation, Composite>(op))
      return op.emitOpError("has no meaning as a value; run functionalize first");
    auto operands = llvm::map_to_vector(
        op.getOperands(), [&](Value x) { return std::as_const(held[x].elements).data(); });
    SmallVector<Elements> results;
    if (auto composite = dyn_cast<Composite>(op))
      results = composite.evaluate(operands);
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

  SmallVector<Elements> results;
  for (Value returned : function.front().getTerminator()->getOperands())
    results.push_back(held[returned].elements);
  return results;
}

} // namespace mlir::ssm
