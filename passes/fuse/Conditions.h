// Which ops are wanted only while some gate is open, so that their launches can be skipped. What a
// skipped launch leaves in memory is read, if at all, only by selects that discard it.
#pragma once

#include "passes/fuse/Searches.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::ssm {

/// The gates of a module, which form a tree. A gate is known by its value in forward; null stands
/// for the root, which is always open.
class Gates {
public:
  /// Also drops each select whose own gate is open wherever it is wanted.
  explicit Gates(ModuleOp module);

  /// For each value of `function`, the innermost gate without which nothing wants it.
  DenseMap<Value, Value> demands(func::FuncOp function, bool dropsSelects = false) const;
  /// The value that holds `gate` when `op` runs; null if there is none yet.
  Value heldAt(Value gate, Operation *op) const;

private:
  Value gateOf(Value value) const;
  Value parentOf(Value gate) const { return gateOf(gate.getDefiningOp()->getOperand(0)); }
  Value common(Value a, Value b) const;

  /// Between gates and the arguments of backward that they are saved as.
  DenseMap<Value, Value> savedAs, savedFrom;
  /// The gate under which backward wants each saved value, by the name of its port.
  llvm::StringMap<Value> ofSaved;
};

class Conditions {
public:
  Conditions(func::FuncOp function, const Gates &gates, const Searches &searches);

  /// The truth value without which `op` need not run, or null.
  Value of(Operation *op) const { return conditions.lookup(op); }

private:
  DenseMap<Operation *, Value> conditions;
};

} // namespace mlir::ssm
