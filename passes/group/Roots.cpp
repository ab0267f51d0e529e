// Chooses which values are computed once, and which are computed again by each of their users.

#include "passes/group/Steps.h"
#include "passes/stream/Preparing.h"

namespace mlir::ssm {
namespace {

/// These bound a kernel's registers, its arguments and the time to compile it.
constexpr unsigned largestTree = 64, maxLeaves = 12;

/// Whether an element of `value` may be used more than once. A conversion that widens counts as a
/// view, so that the narrower value becomes the root.
bool isReused(Value value) {
  while (!value.use_empty() && llvm::all_equal(value.getUsers())) {
    Operation *user = *value.user_begin();
    bool widens =
        isa<ConvertOp>(user) && bytesOf(user->getResult(0)).hint() > bytesOf(value).hint();
    if (!isa<Reindexing>(user) && !widens)
      return false;
    if (countOf(user->getResult(0)).hint() > countOf(value).hint())
      return true;
    value = user->getResult(0);
  }
  return true;
}

/// The large operands of kernels, and the elementwise values that they are computed from.
DenseSet<Value> partsOfLargeOperands(func::FuncOp function) {
  DenseSet<Value> parts;
  for (Operation &op : llvm::reverse(function.front().without_terminator()))
    if (parts.contains(op.getResult(0)) && (isElementwise(&op) || isLinearView(&op)))
      parts.insert_range(op.getOperands());
    else
      parts.insert_range(largeOperandsOf(&op));
  return parts;
}

bool isWorthComputingOnce(Value value, const FusionRoots &roots, const Placements &placements,
                          bool isLarge) {
  FusionRoots::Tree tree = roots.treeOf(value);
  if (tree.size > largestTree || tree.leaves.size() > maxLeaves)
    return true;
  auto fullSize = llvm::filter_to_vector(
      tree.leaves, [&](const Read &leaf) { return spans(leaf.second, shapeOf(value)); });
  // A mask that follows from positions would take more memory than all that it is made of.
  if (isLarge && fullSize.empty() && nonUnitAxes(shapeOf(value)).size() > 1)
    return false;
  // A product gives f32 sums. If they are rounded anyway, storing them rounded halves the bytes.
  if (value.getDefiningOp<ConvertOp>() && isHalf(elementOf(value)) &&
      llvm::any_of(fullSize, [&](const Read &leaf) {
        return leaf.first.getDefiningOp<ContractOp>() || placements.isResultPiece(leaf.first);
      }))
    return true;
  return isReused(value) && (tree.cost > Pointwise::freeCost || fullSize.size() > 1);
}

} // namespace

FusionRoots chooseRoots(func::FuncOp function, const Clusters &clusters,
                        const Placements &placements, bool fuse) {
  FusionRoots roots;
  DenseSet<Value> large = partsOfLargeOperands(function);
  DenseSet<Value> ofWeights = valuesOfWeights(function);
  for (Operation &op : function.front().without_terminator()) {
    Value value = op.getResult(0);
    if (clusters.isProducer(&op))
      continue;
    if (isElementwise(&op)
            ? !fuse || isa<BranchOp>(op) || placements.has(value) ||
                  isReadInEachBlock(value, ofWeights) ||
                  isWorthComputingOnce(value, roots, placements, large.contains(value))
            : placements.isResultPiece(value) ||
                  !(isLinearView(&op) || isa<ConstantOp, IotaOp>(op)))
      for (Value result : op.getResults())
        roots.insert(result);
  }
  return roots;
}

} // namespace mlir::ssm
