#include "dialect/launch/Rows.h"

#include "dialect/launch/Transposes.h"

namespace mlir::ssm {
namespace {

/// The anchor's results and the totals that the template has before `phase`, in its order.
SmallVector<Value> knownBefore(const Group &group, unsigned phase) {
  SmallVector<Value> known;
  for (const auto &[value, member] : group.members)
    if (!isElementwise(value.getDefiningOp()) && !value.getDefiningOp<Reduction>())
      known.push_back(value);
  for (unsigned earlier : llvm::seq(phase))
    for (const auto &[value, member] : group.members)
      if (value.getDefiningOp<Reduction>() && member.phase == earlier + 1)
        known.push_back(value);
  return known;
}

StageOp finishStage(LaunchBuilder &launches, const Group &group) {
  Shape sizes = group.space;
  for (int64_t axis : group.reduced)
    sizes[axis] = 1;
  SmallVector<Value> totals = knownBefore(group, group.phases);
  StageOp stage = createStage(totals.front().getLoc(), "Finish", sizes);
  ElementBuilder elements(launches, stage, &group);
  for (Value total : totals)
    elements.take(total);
  for (const auto &[value, member] : group.members)
    if (member.perRow && member.stored)
      elements.store(value);
  return stage;
}

/// The stage of one phase. It takes the anchor's results, if there is an anchor, and then the
/// totals of the earlier phases.
StageOp phaseStage(LaunchBuilder &launches, const Group &group, unsigned phase, const Twine &role) {
  StageOp stage = createStage(group.members.back().first.getLoc(), role.str(), group.space);
  ElementBuilder elements(launches, stage, &group);
  for (Value known : knownBefore(group, phase))
    elements.take(known);
  stage.setUniform(phase > 0 && !group.anchor && group.runsAlongRows());
  for (const auto &[value, member] : group.members) {
    if (auto reduction = value.getDefiningOp<Reduction>(); reduction && member.phase == phase + 1) {
      elements.give(reduction->getOperand(0), member.operandIndex);
      stage.setCombine(reduction.combine());
      stage->setLoc(value.getLoc());
    } else if (!member.perRow && member.phase == phase && member.stored) {
      elements.store(value);
    }
  }
  return stage;
}

/// Lowers a group that has reductions and no anchor.
void lowerReduction(LaunchBuilder &launches, const Group &group) {
  Axes order = nonUnitAxes(group.space, *group.order);
  Axes reduced = nonUnitAxes(group.space, order, group.reduced);
  Axes kept = nonUnitAxes(group.space, order, without(allAxes(group.space.size()), reduced));
  bool rows = group.runsAlongRows();

  SmallVector<StageOp> stages = rowStages(launches, group, order);
  StageOp finish = stages.front();

  Axes run = popCollapsible(rows ? reduced : kept, group.space, stridesOf(stages));
  Coordinates coordinates{kept, reduced, run};
  Type element = elementOf(finish.getBody()->getArgument(0));
  SmallVector<Operation *> arguments;
  for (StageOp stage : stages)
    arguments.push_back(assignCoordinates(stage, coordinates));
  Extents extents = extentsOf(group.space, coordinates);
  if (rows)
    launches.launch<ReduceRowsLaunch>(finish.getLoc(), arguments, element, extents);
  else
    launches.launch<ReduceColumnsLaunch>(finish.getLoc(), arguments, element, extents);
}

} // namespace

SmallVector<StageOp> rowStages(LaunchBuilder &launches, const Group &group,
                               ArrayRef<int64_t> order) {
  SmallVector<StageOp> stages;
  for (unsigned phase : llvm::seq(group.phases))
    stages.push_back(
        alignAccesses(launches, phaseStage(launches, group, phase, "Phase" + Twine(phase)), order));
  stages.insert(stages.begin(), finishStage(launches, group));
  return stages;
}

SmallVector<Axes> plainLoopOrders(const Group &group) {
  Axes natural = allAxes(group.space.size());
  Axes inners = nonUnitAxes(group.space, natural);
  if (inners.empty())
    return {natural};
  std::reverse(inners.begin(), inners.end());
  if (int64_t last = fastestAxis(group.space, denseStrides(group.space));
      llvm::is_contained(inners, last))
    std::swap(*llvm::find(inners, last), inners.front());
  if (group.phases > 1) // The later phases are surest to find a row in cache.
    std::ranges::stable_partition(
        inners, [&](int64_t axis) { return llvm::is_contained(group.reduced, axis); });
  return llvm::map_to_vector<4>(inners, [&](int64_t axis) { return endingIn(natural, axis); });
}

void lowerPlainLoop(LaunchBuilder &launches, const Group &group) {
  if (group.reduced.empty())
    launchMap(launches, phaseStage(launches, group, 0, "Body"), *group.order);
  else
    lowerReduction(launches, group);
}

} // namespace mlir::ssm
