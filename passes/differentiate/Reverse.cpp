#include "passes/differentiate/Reverse.h"

#include "dialect/Ops.h"
#include "passes/Activity.h"

namespace mlir::ssm {
namespace {

/// The role of a result's cotangent, if later code can differentiate through the result.
std::optional<Role> cotangentRole(func::FuncOp function, const Port &result) {
  if (result.role == Role::Output || result.role == Role::Gradient)
    return Role::OutputCotangent;
  if (result.role != Role::Update)
    return std::nullopt;
  // A parameter is a leaf before and after any write to it.
  for (unsigned index : llvm::seq(function.getNumArguments()))
    if (Port input = argumentPort(function, index);
        input.name == result.name && input.kind == "parameter" && input.requiresGrad)
      return std::nullopt;
  return Role::UpdateCotangent;
}

} // namespace

void appendGradients(func::FuncOp function) {
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
  Activity activity(function);
  for (Operation *op : ops)
    activity.visit(op);

  Operation *exit = function.front().getTerminator();
  OpBuilder builder(exit);
  DenseMap<Value, Value> cotangents;
  auto accumulate = [&](Value value, Term share) {
    Value &total = cotangents[value];
    total = total ? share.site(total) + share : share;
  };

  unsigned inputs = function.getNumArguments();
  for (auto [index, result] : llvm::enumerate(exit->getOperands())) {
    Port port = resultPort(function, index);
    if (std::optional<Role> role = cotangentRole(function, port); role && activity.has(result))
      accumulate(result, {addArgument(function, result.getType(), port.as(*role)),
                          {builder, result.getLoc()}});
  }

  for (Operation *op : llvm::reverse(ops)) {
    Term g(cotangents.lookup(op->getResult(0)), {builder, op->getLoc()});
    for (OpOperand &operand : op->getOpOperands())
      if (g && activity.flowsInto(operand))
        accumulate(operand.get(),
                   g.site(cast<Computation>(op).pullBack(operand.getOperandNumber(), g)));
  }

  for (unsigned index : llvm::seq(inputs))
    if (Value gradient = cotangents.lookup(function.getArgument(index)))
      addResult(function, gradient, argumentPort(function, index).as(Role::Gradient));
}

} // namespace mlir::ssm
