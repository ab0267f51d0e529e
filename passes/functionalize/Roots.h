// What each root holds while a function is replayed. Every imported tensor is a root, which owns
// memory, or a chain of aliases that ends in one. A read replays the chain on the root's current
// value; a write runs the chain backwards to give the root a new one.
#pragma once

#include "dialect/Ops.h"
#include "dialect/ops/control/Activity.h"
#include "passes/functionalize/Patches.h"

namespace mlir::ssm {

bool isAlias(Operation *op);
Value rootOf(Value tensor);

/// Reports a problem with the user's program, and what to do about it.
LogicalResult refuse(Location location, const Twine &problem, StringRef advice);

class Roots {
public:
  Roots(func::FuncOp function, OpBuilder &builder, Activity &activity, Patches &patches);

  void hold(Value root, Value value) { held[root] = value; }
  /// Gives an alias that cuts its operand's gradient path one of its own.
  void setPath(Value alias, Value path) { paths[alias] = path; }

  Value read(Value tensor);
  LogicalResult write(Value tensor, Term value);
  bool wasWritten(Value root) const { return written.contains(root); }

  /// The value at which the gradient by the result of an `ssm.watch` collects.
  Value markOf(WatchOp op);
  /// Call once every such gradient has been built.
  void eraseMarks();

private:
  struct Write {
    Term value;
    /// Which elements of `value` are new. Null if all are, or if nothing asks.
    Term mask;
    bool tracked = true; ///< Whether autograd has seen it so far.
  };
  struct Mark {
    Value value, memory;
    unsigned history;
  };

  LogicalResult write(Value tensor, Write change);
  LogicalResult writeRoot(Value root, const Write &change);
  Term onPath(Term value, Value path);

  func::FuncOp function;
  OpBuilder &builder;
  Activity &activity;
  Patches &patches;
  DenseMap<Value, Value> held;
  DenseMap<Value, Value> paths;
  /// How many writes autograd has seen, for each root and each alias with a path of its own.
  DenseMap<Value, unsigned> histories;
  DenseMap<Operation *, Mark> marks;
  SmallVector<Value> allMarks;
  DenseSet<Value> written;
};

} // namespace mlir::ssm
