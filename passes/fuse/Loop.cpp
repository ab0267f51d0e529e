// Groups of pointwise ops and reductions: map, reduce_rows and reduce_columns.

#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

SmallVector<Shape> loopOrders(const Group &group, ssmc::Target) {
  Shape natural = allAxes(int64_t(group.space.size()));
  // Only reduce_rows goes over its elements more than once.
  Shape inners = movingAxes(group.space, group.phases > 1 ? group.reduced : natural);
  if (inners.empty())
    return {natural};
  std::reverse(inners.begin(), inners.end());
  if (int64_t last = fastestAxis(group.space, denseStrides(group.space));
      llvm::is_contained(inners, last))
    std::swap(*llvm::find(inners, last), inners.front());
  return llvm::map_to_vector<4>(inners, [&](int64_t axis) { return endingIn(natural, axis); });
}

/// The reductions whose totals are known before `phase`, in the order of the template.
SmallVector<Value> totalsBefore(const Group &group, unsigned phase) {
  SmallVector<Value> totals;
  for (unsigned earlier : llvm::seq(phase))
    for (const auto &[value, member] : group.members)
      if (value.getDefiningOp<Reduction>() && member.phase == earlier + 1)
        totals.push_back(value);
  return totals;
}

StageOp phaseStage(Lowering &lowering, const Group &group, unsigned phase, const Twine &role) {
  StageOp stage = lowering.stage(group.members.back().first.getLoc(), role.str(), group.space);
  ElementBuilder elements(lowering, stage, &group);
  for (Value total : totalsBefore(group, phase))
    elements.take(total);
  stage.setUniform(phase > 0);
  for (const auto &[value, member] : group.members) {
    if (auto reduction = value.getDefiningOp<Reduction>(); reduction && member.phase == phase + 1) {
      giveValue(stage, elements.at(reduction->getOperand(0), member.operandIndex));
      stage.setCombine(reduction.combine());
      stage->setLoc(value.getLoc());
    } else if (!member.perRow && member.phase == phase && member.stored) {
      elements.store(value);
    }
  }
  return stage;
}

StageOp finishStage(Lowering &lowering, const Group &group) {
  Shape sizes = group.space;
  for (int64_t axis : group.reduced)
    sizes[axis] = 1;
  SmallVector<Value> totals = totalsBefore(group, group.phases);
  StageOp stage = lowering.stage(totals.front().getLoc(), "Finish", sizes);
  ElementBuilder elements(lowering, stage, &group);
  for (Value total : totals)
    elements.take(total);
  for (const auto &[value, member] : group.members)
    if (member.perRow && member.stored)
      elements.store(value);
  return stage;
}

void lowerReduction(Lowering &lowering, const Group &group, ArrayRef<int64_t> anyOrder) {
  Shape order = movingAxes(group.space, anyOrder);
  Shape reduced = movingAxes(group.space, order, group.reduced);
  Shape kept =
      movingAxes(group.space, order, without(allAxes(int64_t(group.space.size())), reduced));
  bool rows = order.empty() || llvm::is_contained(reduced, order.back());

  SmallVector<StageOp> stages;
  for (unsigned phase : llvm::seq(group.phases)) {
    stages.push_back(
        phaseStage(lowering, group, phase, rows ? "Phase" + std::to_string(phase) : "Load"));
    alignAccesses(lowering, stages.back(), order);
  }
  StageOp finish = finishStage(lowering, group);
  stages.insert(rows ? stages.begin() : stages.end(), finish);

  Shape run = takeCollapsible(rows ? reduced : kept, group.space, stridesOf(stages));
  Coordinates coordinates{kept, reduced, run};
  std::string type = cppName(elementOf(finish.getBody()->getArgument(0))).str();
  SmallVector<Operation *> arguments{
      lowering.aggregate("ssmc::Extents", extentsOf(group.space, coordinates))};
  for (StageOp stage : stages) {
    settle(stage, coordinates);
    arguments.push_back(stage);
  }
  lowering.launch(finish.getLoc(), rows ? "reduce_rows" : "reduce_columns", type, arguments);
}

void lowerLoop(Lowering &lowering, const Group &group, ArrayRef<int64_t> order) {
  if (group.reduced.empty())
    launchMap(lowering, phaseStage(lowering, group, 0, "Body"), order);
  else
    lowerReduction(lowering, group, order);
}

} // namespace

const Template loopTemplate{loopOrders, lowerLoop};

} // namespace mlir::ssm
