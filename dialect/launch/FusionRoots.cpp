#include "dialect/launch/FusionRoots.h"

namespace mlir::ssm {

bool spans(AffineMap index, ArrayRef<Extent> space) {
  return llvm::all_of(nonUnitAxes(space),
                      [&](int64_t axis) { return index.isFunctionOfDim(axis); });
}

AffineMap lineStart(GatherOp op, AffineMap index) {
  AffineExpr zero = getAffineConstantExpr(0, op.getContext());
  return index.dropResult(op.getAxis()).insertResult(zero, op.getAxis());
}

OperandRange largeOperandsOf(Operation *op) {
  auto kernel = dyn_cast<KernelLowering>(op);
  FusionRules rules = kernel ? kernel.fusionRules() : FusionRules();
  return op->getOperands().drop_front(rules.hasLargeOperands ? rules.storedOperands
                                                             : op->getNumOperands());
}

FusionRoots::Tree FusionRoots::expand(ValueRange values, Operation *user) const {
  constexpr unsigned gatherCost = 8;
  Tree tree;
  llvm::SmallSetVector<Read, 16> seen;
  auto seeOperands = [&](Operation *op, AffineMap index) {
    auto gather = dyn_cast<GatherOp>(op);
    if (!gather) {
      for (Value operand : op->getOperands())
        seen.insert({operand, index ? index : ownIndex(operand)});
      return;
    }
    index = index ? index : ownIndex(gather);
    seen.insert({gather.getIndex(), index});
    seen.insert({gather.getSource(), lineStart(gather, index)});
    tree.gathered.push_back(treeOf(gather.getSource()).leaves.front().first);
  };
  for (Value value : values)
    seen.insert({value, ownIndex(value)});
  if (user)
    seeOperands(user, {});
  for (size_t next = 0; next < seen.size(); ++next) {
    auto [value, index] = seen[next];
    Operation *op = value.getDefiningOp();
    if (has(value)) {
      tree.leaves.emplace_back(value, index);
    } else if (auto view = dyn_cast<Reindexing>(op)) {
      seen.insert({view->getOperand(0), chainMaps(index, view.sourceIndex())});
    } else if (isElementwise(op)) {
      tree.cost += isa<GatherOp>(op) ? gatherCost : cast<Pointwise>(op).cost();
      ++tree.size;
      seeOperands(op, index);
    }
  }
  return tree;
}

} // namespace mlir::ssm
