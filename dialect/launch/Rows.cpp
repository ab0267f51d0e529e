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

} // namespace

StageOp phaseStage(LaunchBuilder &launches, const Group &group, unsigned phase, const Twine &role) {
  StageOp stage = createStage(group.members.back().first.getLoc(), role.str(), group.space);
  ElementBuilder elements(launches, stage, &group);
  for (Value known : knownBefore(group, phase))
    elements.take(known);
  stage.setUniform(phase > 0 && !group.anchor);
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

SmallVector<StageOp> rowStages(LaunchBuilder &launches, const Group &group,
                               ArrayRef<int64_t> order) {
  SmallVector<StageOp> stages;
  for (unsigned phase : llvm::seq(group.phases))
    stages.push_back(
        alignAccesses(launches, phaseStage(launches, group, phase, "Phase" + Twine(phase)), order));
  stages.insert(stages.begin(), finishStage(launches, group));
  return stages;
}

} // namespace mlir::ssm
