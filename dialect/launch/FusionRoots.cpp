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

static unsigned costOf(Operation *elementwise) {
  constexpr unsigned gatherCost = 8;
  return isa<GatherOp>(elementwise) ? gatherCost : cast<Pointwise>(elementwise).cost();
}

FusionRoots::Tree FusionRoots::operandsOf(ArrayRef<User> users) const {
  Tree tree = expand({}, users);
  for (Operation *op : llvm::make_filter_range(llvm::make_first_range(users), isElementwise)) {
    tree.cost += costOf(op);
    ++tree.size;
  }
  return tree;
}

FusionRoots::Tree FusionRoots::expand(ValueRange values, ArrayRef<User> users) const {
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
  for (auto [op, index] : users)
    seeOperands(op, index);
  for (size_t next = 0; next < seen.size(); ++next) {
    auto [value, index] = seen[next];
    Operation *op = value.getDefiningOp();
    if (has(value)) {
      tree.leaves.emplace_back(value, index);
    } else if (auto view = dyn_cast<Reindexing>(op)) {
      seen.insert({view->getOperand(0), chainMaps(index, view.sourceIndex())});
    } else if (isElementwise(op)) {
      tree.cost += costOf(op);
      ++tree.size;
      seeOperands(op, index);
    }
  }
  return tree;
}

} // namespace mlir::ssm
