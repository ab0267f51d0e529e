// Lowers a group that has no anchor, to map, reduce_rows or reduce_columns.

#include "dialect/launch/Rows.h"
#include "dialect/launch/Transposes.h"

namespace mlir::ssm {
namespace {

void lowerReduction(LaunchBuilder &launches, const Group &group) {
  Axes order = nonUnitAxes(group.space, *group.order);
  Axes reduced = nonUnitAxes(group.space, order, group.reduced);
  Axes kept =
      nonUnitAxes(group.space, order, without(allAxes(int64_t(group.space.size())), reduced));
  bool rows = order.empty() || llvm::is_contained(reduced, order.back());

  SmallVector<StageOp> stages = rowStages(launches, group, order);
  StageOp finish = stages.front();
  if (!rows) {
    stages.back().setRole("Load");
    std::swap(stages.front(), stages.back());
  }

  Axes run = popCollapsible(rows ? reduced : kept, group.space, stridesOf(stages));
  Coordinates coordinates{kept, reduced, run};
  Type element = elementOf(finish.getBody()->getArgument(0));
  SmallVector<Operation *> arguments;
  for (StageOp stage : stages)
    arguments.push_back(assignCoordinates(stage, coordinates));
  ssmc::Extents extents = extentsOf(group.space, coordinates);
  if (rows)
    launches.launch<ReduceRowsLaunch>(finish.getLoc(), arguments, element, extents);
  else
    launches.launch<ReduceColumnsLaunch>(finish.getLoc(), arguments, element, extents);
}

} // namespace

SmallVector<Axes> plainLoopOrders(const Group &group) {
  Axes natural = allAxes(int64_t(group.space.size()));
  // Only reduce_rows can pass over its elements more than once, and it runs along the reduced axes.
  Axes inners = nonUnitAxes(group.space, group.phases > 1 ? group.reduced : natural);
  if (inners.empty())
    return {natural};
  std::reverse(inners.begin(), inners.end());
  if (int64_t last = fastestAxis(group.space, denseStrides(group.space));
      llvm::is_contained(inners, last))
    std::swap(*llvm::find(inners, last), inners.front());
  return llvm::map_to_vector<4>(inners, [&](int64_t axis) { return endingIn(natural, axis); });
}

void lowerPlainLoop(LaunchBuilder &launches, const Group &group) {
  if (group.reduced.empty())
    launchMap(launches, phaseStage(launches, group, 0, "Body"), *group.order);
  else
    lowerReduction(launches, group);
}

} // namespace mlir::ssm
