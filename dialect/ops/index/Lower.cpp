// Lowers the ops that work on each line along one axis. That axis is their kernels' coordinate 1.

#include "dialect/launch/Builder.h"
#include "dialect/launch/Simulator.h"

namespace mlir::ssm {
namespace {

/// If lines lie side by side in memory, the kernel is vectorised across them, as coordinate 2.
Coordinates lineCoordinates(const Group &group, int64_t axis, ArrayRef<StageOp> stages) {
  Axes others = nonUnitAxes(group.space, without(allAxes(group.space.size()), axis));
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

template <class Op>
void simulateScatter(SimulatedLaunch &run, Op op) {
  Term index = run.load(0, op.getShape()), source = run.load(1, op.getShape()).to(op.getElement());
  run.store(2, scatter(source, index, 1, op.getTargets(), *StageOp(run.stages[1]).getCombine()));
}

template <class Op>
void simulateSort(SimulatedLaunch &run, Op op) {
  run.store(1, argsort(run.load(0, op.getShape()), 1, op.getDescending(), op.getCount()));
}

} // namespace

void ScatterOp::lower(LaunchBuilder &launches, const Group &group) {
  int64_t axis = getAxis();
  StageOp where = launches.operandStage("Where", getIndex());
  StageOp load = launches.operandStage("Load", getSource()), store = launches.epilogue(group);
  load.setCombine(getCombine());
  Coordinates coordinates = lineCoordinates(group, axis, {where, load, store});
  Extents extents = extentsOf(shapeOf(getSource()), coordinates);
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
  Coordinates coordinates = lineCoordinates(group, getAxis(), {load, store});
  launches.launch<ScanLaunch>(
      getLoc(),
      {assignLineCoordinates(load, coordinates), assignLineCoordinates(store, coordinates)},
      elementOf(*this), extentsOf(group.space, coordinates));
}

void ArgsortOp::lower(LaunchBuilder &launches, const Group &group) {
  int64_t axis = getAxis();
  Extent count = group.space[axis];
  Coordinates coordinates{nonUnitAxes(group.space, without(allAxes(rankOf(*this)), axis)), {axis}};
  SmallVector<Operation *> stages{
      assignLineCoordinates(launches.operandStage("Load", getSource()), coordinates),
      assignLineCoordinates(launches.epilogue(group), coordinates)};
  Type element = elementOf(getSource());
  Extents extents = extentsOf(shapeOf(getSource()), coordinates);
  if (launches.target == ssmc::Target::Cuda && count <= ssmc::longest_short_sort)
    launches.launch<ShortArgsortLaunch>(getLoc(), stages, element, getDescending(), extents, count);
  else
    launches.launch<ArgsortLaunch>(getLoc(), stages, element, getDescending(), extents, count);
}

void ScatterLaunch::simulate(SimulatedLaunch &run) { simulateScatter(run, *this); }
void ShortScatterLaunch::simulate(SimulatedLaunch &run) { simulateScatter(run, *this); }
void SegmentSumLaunch::simulate(SimulatedLaunch &run) { simulateScatter(run, *this); }
void ArgsortLaunch::simulate(SimulatedLaunch &run) { simulateSort(run, *this); }
void ShortArgsortLaunch::simulate(SimulatedLaunch &run) { simulateSort(run, *this); }

void ScanLaunch::simulate(SimulatedLaunch &run) {
  Term x = run.load(0, getShape());
  run.store(1, x.site.infer<CumulativeOp>(x, 1, *StageOp(run.stages[0]).getCombine()));
}

} // namespace mlir::ssm
