// Which values have a gradient path to an input that requires a gradient.
#pragma once

#include "dialect/Ops.h"
#include "dialect/core/Port.h"

namespace mlir::ssm {

class Activity {
public:
  /// Knows the arguments; ops follow through `visit`, in program order.
  explicit Activity(func::FuncOp function);
  explicit Activity(ArrayRef<Value> sources) : active(llvm::from_range, sources) {}
  void visit(Operation *op);
  void add(Value source) { active.insert(source); }

  bool has(Value value) const { return active.contains(value); }
  /// Whether the cotangent of its owner's result flows into this operand.
  bool flowsInto(OpOperand &operand) const;
  /// The same for the values of a loop's body, at any step.
  Activity inside(LoopOp loop) const;

private:
  DenseSet<Value> active;
};

} // namespace mlir::ssm
