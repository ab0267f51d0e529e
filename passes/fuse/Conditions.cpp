#include "passes/fuse/Conditions.h"

#include "dialect/core/Port.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

Gates::Gates(ModuleOp module) {
  auto forward = module.lookupSymbol<func::FuncOp>("forward");
  if (!forward || forward.getOps<BranchOp>().empty())
    return;
  if (auto backward = module.lookupSymbol<func::FuncOp>("backward")) {
    llvm::StringMap<Value> arguments;
    for (BlockArgument argument : backward.getArguments())
      if (Port port = argumentPort(backward, argument.getArgNumber()); port.role == Role::Saved)
        arguments[port.name] = argument;
    for (auto [index, result] : llvm::enumerate(forward.front().getTerminator()->getOperands()))
      if (Port port = resultPort(forward, index);
          port.role == Role::Saved && result.getDefiningOp<BranchOp>()) {
        savedAs[result] = arguments[port.name];
        savedFrom[arguments[port.name]] = result;
      }
    DenseMap<Value, Value> wanted = demands(backward, /*dropsSelects=*/true);
    for (const auto &[name, argument] : arguments)
      ofSaved[name] = wanted.lookup(argument);
    eraseUnused(backward);
  }
  demands(forward, /*dropsSelects=*/true);
  eraseUnused(forward);
}

Value Gates::gateOf(Value value) const {
  while (auto view = value.getDefiningOp<Reindexing>())
    value = view->getOperand(0);
  return value.getDefiningOp<BranchOp>() && countOf(value) == 1 ? value : savedFrom.lookup(value);
}

Value Gates::common(Value a, Value b) const {
  for (; a; a = parentOf(a))
    for (Value outer = b; outer; outer = parentOf(outer))
      if (outer == a)
        return a;
  return {};
}

Value Gates::heldAt(Value gate, Operation *op) const {
  if (gate.getParentBlock() != op->getBlock())
    return savedAs.lookup(gate);
  return gate.getDefiningOp()->isBeforeInBlock(op) ? gate : Value();
}

DenseMap<Value, Value> Gates::demands(func::FuncOp function, bool dropsSelects) const {
  DenseMap<Value, Value> wanted;
  auto want = [&](Value value, Value gate) {
    auto [known, fresh] = wanted.try_emplace(value, gate);
    known->second = fresh ? gate : common(known->second, gate);
  };
  for (auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Port port = resultPort(function, index);
    want(result, port.role == Role::Saved ? ofSaved.lookup(port.name) : Value());
  }
  for (Operation &op : llvm::reverse(function.front().without_terminator())) {
    Value result = op.getResult(0), gate = isa<BranchOp>(op) ? Value() : wanted.lookup(result);
    while (gate && !heldAt(gate, &op))
      gate = parentOf(gate);
    wanted[result] = gate;
    Value chooser = isa<SelectOp, BranchOp>(op) ? gateOf(op.getOperand(0)) : Value();
    if (chooser && common(chooser, gate) == chooser) {
      chooser = {};
      if (dropsSelects) {
        result.replaceAllUsesWith(op.getOperand(1));
        want(op.getOperand(1), gate);
        continue;
      }
    }
    for (OpOperand &operand : op.getOpOperands())
      want(operand.get(), chooser && operand.getOperandNumber() == 1 ? chooser : gate);
  }
  return wanted;
}

Conditions::Conditions(func::FuncOp function, const Gates &gates, const Searches &searches) {
  for (auto [value, gate] : gates.demands(function))
    if (Operation *op = value.getDefiningOp(); op && gate)
      conditions[op] = gates.heldAt(gate, op);
  // A search runs whenever its product is wanted, for whichever of its results.
  for (ArgmaxOp op : function.getOps<ArgmaxOp>())
    if (const Search *search = searches.of(op))
      conditions[op] = of(search->score.product);
}

} // namespace mlir::ssm
