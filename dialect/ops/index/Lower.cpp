// Lowers the ops that work on each line along one axis. That axis is their kernels' coordinate 1.

#include "dialect/launch/Builder.h"

namespace mlir::ssm {
namespace {

/// If lines lie side by side in memory, the kernel is vectorised across them, as coordinate 2.
Coordinates lineCoordinates(const Group &group, int64_t axis, ArrayRef<StageOp> stages) {
  Axes others = nonUnitAxes(group.space, without(allAxes(int64_t(group.space.size())), axis));
  Axes across;
  if (!others.empty() && others.back() > axis)
    across = popCollapsible(others, group.space, stridesOf(stages));
  return {others, {axis}, across};
}

StageOp assignLineCoordinates(StageOp stage, const Coordinates &coordinates) {
  return assignCoordinates(stage, coordinates, coordinates[2].empty() ? 1 : 2);
}

/// Whether a scatter's index is the same all along coordinate 2, so that it moves whole rows.
bool movesRows(StageOp where, const Coordinates &coordinates) {
  return !coordinates[2].empty() && llvm::all_of(stridesOf(where), [&](const Strides &strides) {
    return llvm::all_of(coordinates[2], [&](int64_t axis) { return strides[axis] == 0; });
  });
}

} // namespace

void ScatterOp::lower(LaunchBuilder &launches, const Group &group) {
  auto axis = int64_t(getAxis());
  StageOp where = launches.operandStage("Where", getIndex());
  StageOp load = launches.operandStage("Load", getSource()), store = launches.epilogue(group);
  load.setCombine(getCombine());
  Coordinates coordinates = lineCoordinates(group, axis, {where, load, store});
  ssmc::Extents extents = extentsOf(shapeOf(getSource()), coordinates);
  bool isShort = launches.target == ssmc::Target::Cuda && extents.c1 <= ssmc::longest_short_scatter;
  bool segments = !isShort && getCombine() == Combine::Sum && movesRows(where, coordinates);
  SmallVector<Operation *> stages{segments ? assignCoordinates(where, coordinates, 1)
                                           : assignLineCoordinates(where, coordinates),
                                  assignLineCoordinates(load, coordinates),
                                  assignLineCoordinates(store, coordinates)};
  Type element = elementOf(*this);
  if (isShort)
    launches.launch<ShortScatterLaunch>(getLoc(), stages, element, extents, group.space[axis]);
  else if (segments)
    launches.launch<SegmentSumLaunch>(getLoc(), stages, element, extents, group.space[axis]);
  else
    launches.launch<ScatterLaunch>(getLoc(), stages, element, extents, group.space[axis]);
}

void CumulativeOp::lower(LaunchBuilder &launches, const Group &group) {
  StageOp load = launches.operandStage("Load", getSource()), store = launches.epilogue(group);
  load.setCombine(getCombine());
  Coordinates coordinates = lineCoordinates(group, int64_t(getAxis()), {load, store});
  launches.launch<ScanLaunch>(
      getLoc(),
      {assignLineCoordinates(load, coordinates), assignLineCoordinates(store, coordinates)},
      elementOf(*this), extentsOf(group.space, coordinates));
}

void ArgsortOp::lower(LaunchBuilder &launches, const Group &group) {
  int64_t axis = int64_t(getAxis()), count = group.space[axis];
  Coordinates coordinates{nonUnitAxes(group.space, without(allAxes(rankOf(*this)), axis)), {axis}};
  SmallVector<Operation *> stages{
      assignLineCoordinates(launches.operandStage("Load", getSource()), coordinates),
      assignLineCoordinates(launches.epilogue(group), coordinates)};
  Type element = elementOf(getSource());
  ssmc::Extents extents = extentsOf(shapeOf(getSource()), coordinates);
  if (launches.target == ssmc::Target::Cuda && count <= ssmc::longest_short_sort)
    launches.launch<ShortArgsortLaunch>(getLoc(), stages, element, getDescending(), extents, count);
  else
    launches.launch<ArgsortLaunch>(getLoc(), stages, element, getDescending(), extents, count);
}

} // namespace mlir::ssm
