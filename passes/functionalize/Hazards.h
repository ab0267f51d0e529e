// Finds the writes that would break eager PyTorch's backward. The compiled code needs none of this:
// once writes make new values, backward reads the old ones.
#pragma once

#include "passes/Activity.h"

namespace mlir::ssm {

class Hazards {
public:
  explicit Hazards(const Activity &activity) : activity(activity) {}

  /// `value`, an operand or the result of `op`, lives in the memory of `root`.
  void touch(Value root, Operation *op, Value value) { touches[root].emplace_back(op, value); }

  /// Remarks on a write to `root` if some derivative needs what it held.
  void overwrite(Value root, Location write, bool unversioned);

private:
  bool keepsForBackward(Operation *op, Value value) const;

  const Activity &activity;
  DenseMap<Value, SmallVector<std::pair<Operation *, Value>>> touches;
};

} // namespace mlir::ssm
