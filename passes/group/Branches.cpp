#include "passes/group/Branches.h"

#include "passes/Simplify.h"

namespace mlir::ssm {

Branches::Branches(ModuleOp module)
    : forward(module.lookupSymbol<func::FuncOp>("forward")),
      backward(module.lookupSymbol<func::FuncOp>("backward")) {
  if (!forward || !backward)
    return;
  for (BlockArgument argument : backward.getArguments())
    if (Port port = argumentPort(argument); port.role == Role::Saved)
      savedArguments[port.name] = argument;
  for (OpOperand &result : forward.front().getTerminator()->getOpOperands()) {
    // If forward is grouped already, it may return a copy of the branch.
    auto copy = result.get().getDefiningOp<CopyOp>();
    Value branch = copy ? copy->getOperand(0) : result.get();
    if (Port port = resultPort(forward, result.getOperandNumber());
        port.role == Role::Saved && branch.getDefiningOp<BranchOp>()) {
      savedAs[branch] = savedArguments[port.name];
      savedFrom[savedArguments[port.name]] = branch;
    }
  }
}

void Branches::simplifySelects() {
  if (forward.getOps<BranchOp>().empty())
    return;
  if (backward) {
    DenseMap<Value, Value> branches = usingBranches(backward, /*dropsSelects=*/true);
    for (const auto &[name, argument] : savedArguments)
      savedUses[name] = branches.lookup(argument);
    eraseUnused(backward);
  }
  usingBranches(forward, /*dropsSelects=*/true);
  eraseUnused(forward);
}

Value Branches::branchOf(Value value) const {
  while (auto view = value.getDefiningOp<Reindexing>())
    value = view->getOperand(0);
  return value.getDefiningOp<BranchOp>() && countOf(value) == 1 ? value : savedFrom.lookup(value);
}

Value Branches::commonAncestor(Value a, Value b) const {
  for (; a; a = parentOf(a))
    for (Value outer = b; outer; outer = parentOf(outer))
      if (outer == a)
        return a;
  return {};
}

Value Branches::valueAt(Value branch, Operation *op) const {
  if (branch.getParentBlock() != op->getBlock())
    return savedAs.lookup(branch);
  return branch.getDefiningOp()->isBeforeInBlock(op) ? branch : Value();
}

DenseMap<Value, Value> Branches::usingBranches(func::FuncOp function, bool dropsSelects) const {
  DenseMap<Value, Value> branches;
  auto noteUse = [&](Value value, Value branch) {
    auto [known, fresh] = branches.try_emplace(value, branch);
    known->second = fresh ? branch : commonAncestor(known->second, branch);
  };
  for (auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Port port = resultPort(function, index);
    noteUse(result, port.role == Role::Saved ? savedUses.lookup(port.name) : Value());
  }
  for (Operation &op : llvm::reverse(function.front().without_terminator())) {
    Value result = op.getResult(0);
    for (Value other : op.getResults().drop_front())
      if (branches.contains(other))
        noteUse(result, branches.lookup(other));
    Value branch = isa<BranchOp, LoopOp>(op) ? Value() : branches.lookup(result);
    // An op cannot be skipped on a condition that is computed after it.
    while (branch && !valueAt(branch, &op))
      branch = parentOf(branch);
    for (Value each : op.getResults())
      branches[each] = branch;
    // Operand 1 of a select or of a nested branch is used only if the tested branch is taken.
    Value tested = isa<SelectOp, BranchOp>(op) ? branchOf(op.getOperand(0)) : Value();
    if (tested && commonAncestor(tested, branch) == tested) {
      tested = {};
      if (dropsSelects) {
        result.replaceAllUsesWith(op.getOperand(1));
        noteUse(op.getOperand(1), branch);
        continue;
      }
    }
    for (OpOperand &operand : op.getOpOperands())
      noteUse(operand.get(), tested && operand.getOperandNumber() == 1 ? tested : branch);
  }
  return branches;
}

Conditions Branches::conditionsOf(func::FuncOp function, const Clusters &clusters) const {
  Conditions conditions;
  for (auto [value, branch] : usingBranches(function, /*dropsSelects=*/false))
    if (Operation *op = value.getDefiningOp(); op && branch)
      conditions[op] = valueAt(branch, op);
  // A cluster runs if any of its results is needed, which is when the op that they share is.
  for (const auto &[anchor, cluster] : clusters.byAnchor)
    conditions[anchor] = conditions.lookup(cluster.base);
  return conditions;
}

} // namespace mlir::ssm
