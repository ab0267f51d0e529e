// Tracks the contents of memory while a function is rebuilt. Every imported tensor is either a
// root, which owns memory, or a chain of aliases of one. A read applies that chain to the root's
// current value. A write applies the inverse chain, which gives the root a new value.
#pragma once

#include "dialect/Ops.h"
#include "dialect/ops/control/Activity.h"
#include "passes/functionalize/Patches.h"

namespace mlir::ssm {

bool isAlias(Operation *op);
Value rootOf(Value tensor);

class Roots {
public:
  Roots(func::FuncOp function, OpBuilder &builder, Activity &activity, Patches &patches);

  void hold(Value root, Value value) { held[root] = value; }
  /// Makes the gradient of `alias`, a detach or rebind, flow to `path`.
  void setPath(Value alias, Value path) { paths[alias] = path; }

  Value read(Value tensor);
  LogicalResult write(Value tensor, Term value);
  bool wasWritten(Value root) const { return written.contains(root); }

  /// The value that stands for a watched tensor in `ssm.grad`: a copy, which collects its
  /// cotangent.
  Value markOf(WatchOp op);
  /// Call once every such gradient has been built.
  void eraseMarks();

private:
  struct Write {
    Term value;
    /// Which elements of `value` are new. It is null if no view on the way to the root has
    /// overlapping elements.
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
