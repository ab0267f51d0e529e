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
    auto computation = dyn_cast<Computation>(op);
    if (!computation)
      return op.emitOpError("has no meaning as a value; run functionalize first");
    Elements elements = computation.evaluate(llvm::map_to_vector(
        op.getOperands(), [&](Value x) { return std::as_const(held[x].elements).data(); }));
    Value result = op.getResult(0);
    if (Type element = elementOf(result); roundEveryOp || !isInexact(element))
      for (Scalar &number : elements)
        number = roundTo(element, number);
    for (Value operand : op.getOperands())
      if (--held[operand].usesLeft == 0)
        held.erase(operand);
    held[result] = {std::move(elements), result.getNumUses()};
  }

  SmallVector<Elements> results;
  for (Value returned : function.front().getTerminator()->getOperands())
    results.push_back(held[returned].elements);
  return results;
}

} // namespace mlir::ssm
