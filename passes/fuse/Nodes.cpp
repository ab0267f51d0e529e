#include "passes/fuse/Nodes.h"

namespace mlir::ssm {
namespace {

/// Arithmetic up to this cost hides behind the load of one operand.
constexpr unsigned freeCost = 4, gatherCost = 8;
/// These bound a kernel's registers, its arguments and the time to compile it.
constexpr unsigned largestTree = 64, mostLeaves = 12;

/// Whether an element of `value` may be used more than once. A conversion that widens counts as a
/// view, so that what is kept is the narrow value.
bool isReused(Value value) {
  while (!value.use_empty() && llvm::all_equal(value.getUsers())) {
    Operation *user = *value.user_begin();
    bool widens = isa<ConvertOp>(user) && bytesOf(user->getResult(0)) > bytesOf(value);
    if (!isa<Reindexing>(user) && !widens)
      return false;
    if (countOf(user->getResult(0)) > countOf(value))
      return true;
    value = user->getResult(0);
  }
  return true;
}

} // namespace

bool spans(AffineMap index, ArrayRef<int64_t> space) {
  return llvm::all_of(allAxes(int64_t(space.size())), [&](int64_t axis) {
    return space[axis] == 1 || index.isFunctionOfDim(axis);
  });
}

Nodes::Nodes(func::FuncOp function, const Pins &pins, bool inlines) {
  for (Operation &op : function.front().without_terminator()) {
    Value value = op.getResult(0);
    bool node = false;
    if (pins.searches.holds(&op))
      continue;
    if (isElementwise(&op))
      node = !inlines || isa<BranchOp>(op) || pins.find(value) || paysToKeep(&op, pins);
    else
      node = pins.isSliceOfProduct(value) || !(isLinearView(&op) || isa<ConstantOp, IotaOp>(op));
    if (node)
      nodes.insert(value);
  }
}

AffineMap lineStart(GatherOp op, AffineMap index) {
  auto results = llvm::to_vector(index.getResults());
  results[op.getAxis()] = getAffineConstantExpr(0, op.getContext());
  return AffineMap::get(index.getNumDims(), 0, results, op.getContext());
}

Nodes::Tree Nodes::treeOf(ValueRange values, Operation *user) const {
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
    tree.gathered.push_back(reads(gather.getSource()).front().first);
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

bool Nodes::paysToKeep(Operation *op, const Pins &pins) const {
  Value value = op->getResult(0);
  Tree tree = treeOf(value, nullptr);
  if (tree.size > largestTree || tree.leaves.size() > mostLeaves)
    return true;
  auto wide = llvm::filter_to_vector(
      tree.leaves, [&](const Read &leaf) { return spans(leaf.second, shapeOf(value)); });
  // A product leaves f32 sums. If they are rounded anyway, the rounded ones are half the bytes.
  if (isa<ConvertOp>(op) && isHalf(elementOf(value)) && llvm::any_of(wide, [&](const Read &leaf) {
        return leaf.first.getDefiningOp<ContractOp>() || pins.isSliceOfProduct(leaf.first);
      }))
    return true;
  return isReused(value) && (tree.cost > freeCost || wide.size() > 1);
}

} // namespace mlir::ssm
