#include "passes/functionalize/Hazards.h"

#include "dialect/Origin.h"
#include "passes/Passes.h"

namespace mlir::ssm {

/// Builds the op's derivatives in a block of their own, and sees whether they mention `value`.
bool Hazards::keepsForBackward(Operation *op, Value value) const {
  Block trial;
  OpBuilder builder(op->getContext());
  builder.setInsertionPointToEnd(&trial);
  Term g(trial.addArgument(op->getResult(0).getType(), op->getLoc()), {builder, op->getLoc()});
  for (OpOperand &operand : op->getOpOperands())
    if (activity.flowsInto(operand))
      cast<Computation>(op).pullBack(operand.getOperandNumber(), g);
  bool kept = llvm::any_of(
      trial, [&](Operation &step) { return llvm::is_contained(step.getOperands(), value); });
  trial.clear();
  return kept;
}

void Hazards::overwrite(Value root, Location write, bool unversioned) {
  for (auto [op, value] : std::exchange(touches[root], {}))
    // An in-place op keeps its own operand in eager too.
    if (op->getLoc() != write && keepsForBackward(op, value)) {
      emitRemark(write) << hazardRemark << "overwrites memory that "
                        << Origin::of(op->getLoc()).place() << " keeps for backward; eager "
                        << (unversioned ? "would be silently wrong" : "would raise");
      return;
    }
}

} // namespace mlir::ssm
