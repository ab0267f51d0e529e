// Finds the ops that are needed only if some `ssm.branch` is taken, so that their launches can be
// skipped. A skipped launch leaves garbage in memory, which only selects that discard it can read.
#pragma once

#include "passes/group/Clusters.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

/// Maps an op to the truth value that must hold for it to be needed, if there is one.
using Conditions = DenseMap<Operation *, Value>;

/// The branches of a module form a tree, by nesting. A branch is identified by its value in
/// forward. A null value stands for the top level, which always runs.
class Branches {
public:
  explicit Branches(ModuleOp module);

  /// Replaces a select by its true side if it is used only inside the branch that it tests. Also
  /// notes in which branch backward uses each saved value, so call it before forward's conditions.
  void simplifySelects();

  Conditions conditionsOf(func::FuncOp function, const Clusters &clusters) const;

private:
  /// Maps each value to the innermost branch that contains all its uses. It is needed only if that
  /// branch runs.
  DenseMap<Value, Value> usingBranches(func::FuncOp function, bool dropsSelects) const;
  /// The truth value of `branch` in the function of `op`. Null if it is computed only after `op`.
  Value valueAt(Value branch, Operation *op) const;
  Value branchOf(Value value) const;
  Value parentOf(Value branch) const { return branchOf(branch.getDefiningOp()->getOperand(0)); }
  Value commonAncestor(Value a, Value b) const;

  func::FuncOp forward, backward;
  /// The arguments of backward that are saved values, by the names of their ports.
  llvm::StringMap<Value> savedArguments;
  /// These map a branch to the argument of backward that it is saved as, and back.
  DenseMap<Value, Value> savedAs, savedFrom;
  /// The branch that contains all of backward's uses of each saved value, by the name of its port.
  llvm::StringMap<Value> savedUses;
};

} // namespace mlir::ssm
