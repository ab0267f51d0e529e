// An op's location names its regions, and the ops of its derivative have that location too.
//
// A product or a sum that is computed again may round differently. So a region's backward takes all
// of its values from the copy, even one that is saved anyway for the next region: otherwise
// `x == x.max()` could be false everywhere. What forward decided by a search or a sort is saved.

#include "passes/differentiate/Checkpoints.h"

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

/// The numbers of nested regions, from the outermost.
using Regions = ArrayRef<int64_t>;

Regions regionsOf(Operation *op) { return Origin::of(op->getLoc()).checkpoints; }

/// Moves a copy out of its inner regions. The attribute keeps it from being merged with their own.
void keepApart(Operation *copy, Regions regions) {
  Origin origin = Origin::of(copy->getLoc());
  origin.checkpoints = regions;
  copy->setLoc(origin.location(copy->getContext()));
  copy->setDiscardableAttr("ssm.regions", DenseI64ArrayAttr::get(copy->getContext(), regions));
}

class Copies {
public:
  Copies(const DenseSet<Value> &forward, Operation *exit) : forward(forward), builder(exit) {}

  /// What work in `regions` reads in place of `value`: its copy for the innermost of those that it
  /// is in too. So an inner region's inputs come from one pass over the outer, which keeps nothing
  /// else of it. New ops go before `user`.
  Value of(Value value, Regions regions, Operation *user) {
    Operation *op = value.getDefiningOp();
    if (!op || !forward.contains(value) || isa<ExchangeOp, BranchOp, ArgmaxOp, ArgsortOp>(op))
      return value;
    // Equal views are merged, so the location of one does not tell whose it is.
    bool isView = isa<Reindexing>(op);
    if (!isView)
      regions = {regions.begin(), std::ranges::mismatch(regions, regionsOf(op)).in1};
    if (regions.empty())
      return value;
    if (Value known = copies.lookup({value, regions}))
      return known;
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value x) { return of(x, regions, user); });
    if (isView && llvm::equal(operands, op->getOperands()))
      return value;
    builder.setInsertionPoint(user);
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    if (!isView && regions != regionsOf(op))
      keepApart(copy, regions);
    for (auto [result, again] : llvm::zip_equal(op->getResults(), copy->getResults()))
      copies[{result, regions}] = again;
    return copies[{value, regions}];
  }

private:
  const DenseSet<Value> &forward;
  OpBuilder builder;
  DenseMap<std::pair<Value, Regions>, Value> copies;
};

} // namespace

void separateBroadcasts(func::FuncOp function) {
  for (Operation &op : function.front().without_terminator())
    for (OpOperand &operand : op.getOpOperands())
      if (auto view = operand.get().getDefiningOp<ArrangeOp>();
          view && view.broadcasts() && regionsOf(view) != regionsOf(&op)) {
        Operation *own = OpBuilder(&op).clone(*view);
        own->setLoc(op.getLoc());
        operand.set(own->getResult(0));
      }
}

void recomputeCheckpoints(func::FuncOp joint, const DenseSet<Value> &forward) {
  Copies copies(forward, joint.front().getTerminator());
  for (Operation &op : joint.front().without_terminator())
    if (Regions regions = regionsOf(&op); !regions.empty() && !forward.contains(op.getResult(0)))
      for (OpOperand &operand : op.getOpOperands())
        operand.set(copies.of(operand.get(), regions, &op));
}

} // namespace mlir::ssm
