// An op's location names its region, and the ops of its derivative have that location too.
//
// A product or a sum that is computed again may round differently. So a region's backward takes all
// of its values from the copy, even one that is saved anyway for the next region: otherwise
// `x == x.max()` could be false everywhere. What forward decided by a search or a sort is saved.

#include "passes/differentiate/Checkpoints.h"

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

int64_t regionOf(Operation *op) { return Origin::of(op->getLoc()).checkpoint; }

class Copies {
public:
  Copies(const DenseSet<Value> &forward, Operation *exit) : forward(forward), builder(exit) {}

  /// What the backward of `region` reads in place of `value`. New ops go before `user`.
  Value of(Value value, int64_t region, Operation *user) {
    Operation *op = value.getDefiningOp();
    if (!op || !forward.contains(value) || isa<ExchangeOp, BranchOp, ArgmaxOp, ArgsortOp>(op))
      return value;
    if (Value known = copies.lookup({value, region}))
      return known;
    // Equal views are merged, so one that belongs to this region may have another's location.
    bool inside = regionOf(op) == region;
    if (!inside && !isa<Reindexing, ConvertOp>(op))
      return value;
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value x) { return of(x, region, user); });
    if (!inside && llvm::equal(operands, op->getOperands()))
      return value;
    builder.setInsertionPoint(user);
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    for (auto [result, again] : llvm::zip_equal(op->getResults(), copy->getResults()))
      copies[{result, region}] = again;
    return copies[{value, region}];
  }

private:
  const DenseSet<Value> &forward;
  OpBuilder builder;
  DenseMap<std::pair<Value, int64_t>, Value> copies;
};

} // namespace

void recomputeCheckpoints(func::FuncOp joint, const DenseSet<Value> &forward) {
  Copies copies(forward, joint.front().getTerminator());
  for (Operation &op : joint.front().without_terminator())
    if (int64_t region = forward.contains(op.getResult(0)) ? 0 : regionOf(&op))
      for (OpOperand &operand : op.getOpOperands())
        operand.set(copies.of(operand.get(), region, &op));
}

} // namespace mlir::ssm
