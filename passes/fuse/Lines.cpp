// The ops that work along one axis: scatter, scan and argsort. That axis is their coordinate c1.

#include "passes/fuse/Lowering.h"

#include "common/problems.h"

namespace mlir::ssm {
namespace {

/// Whether a scatter adds up whole rows.
bool sumsSegments(Operation *op, StageOp where, const Coordinates &coordinates) {
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!scatter || scatter.getCombine() != Combine::Sum || coordinates[2].empty())
    return false;
  return llvm::all_of(stridesOf(where), [&](const Shape &strides) {
    return llvm::all_of(coordinates[2], [&](int64_t axis) { return strides[axis] == 0; });
  });
}

void lowerLines(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  Operation *op = group.anchor;
  Value source = op->getOperands().back();
  int64_t axis = op->getAttrOfType<IntegerAttr>("axis").getInt();
  SmallVector<StageOp> stages;
  SmallVector<std::string> parameters{cppName(elementOf(source)).str()};
  auto sort = dyn_cast<ArgsortOp>(op);
  if (sort)
    parameters.emplace_back(sort.getDescending() ? "true" : "false");
  if (isa<ScatterOp>(op))
    stages.push_back(lowering.operandStage("Where", op->getOperand(0)));
  stages.push_back(lowering.operandStage("Load", source));
  if (auto scatter = dyn_cast<ScatterOp>(op))
    stages.back().setCombine(stringifyCombine(scatter.getCombine()));
  if (auto scan = dyn_cast<CumulativeOp>(op))
    stages.back().setCombine(stringifyCombine(scan.getCombine()));
  stages.push_back(lowering.epilogue(group));

  // Runs go across the lines where those lie side by side, and otherwise along each.
  Shape others = movingAxes(group.space, without(allAxes(rankOf(source)), axis)), run;
  if (!sort && !others.empty() && others.back() > axis)
    run = takeCollapsible(others, group.space, stridesOf(stages));
  Coordinates coordinates{others, {axis}, run};
  bool isShort =
      lowering.target == ssmc::Target::Cuda &&
      (sort ? group.space[axis] <= ssmc::longest_short_sort
            : isa<ScatterOp>(op) && shapeOf(source)[axis] <= ssmc::longest_short_scatter);
  bool segments = !isShort && sumsSegments(op, stages[0], coordinates);
  SmallVector<Operation *> arguments{
      lowering.aggregate("ssmc::Extents", extentsOf(shapeOf(source), coordinates))};
  if (isa<ScatterOp, ArgsortOp>(op))
    arguments.push_back(lowering.aggregate("Index", group.space[axis]));
  for (StageOp stage : stages) {
    settle(stage, coordinates, (segments ? stage == stages[0] : run.empty()) ? 1 : 2);
    arguments.push_back(stage);
  }
  std::string algorithm = segments                ? "segment_sum"
                          : isa<CumulativeOp>(op) ? "scan"
                                                  : op->getName().stripDialect().str();
  lowering.launch(op->getLoc(), isShort ? "short_" + algorithm : algorithm, parameters, arguments);
}

} // namespace

const Template linesTemplate{rowMajorOnly, lowerLines};

} // namespace mlir::ssm
