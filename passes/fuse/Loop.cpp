// Groups of pointwise ops and reductions: map, reduce_rows and reduce_columns.

#include "passes/fuse/Rows.h"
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

void lowerReduction(Lowering &lowering, const Group &group, ArrayRef<int64_t> anyOrder) {
  Shape order = movingAxes(group.space, anyOrder);
  Shape reduced = movingAxes(group.space, order, group.reduced);
  Shape kept =
      movingAxes(group.space, order, without(allAxes(int64_t(group.space.size())), reduced));
  bool rows = order.empty() || llvm::is_contained(reduced, order.back());

  SmallVector<StageOp> stages = rowStages(lowering, group, order);
  StageOp finish = stages.front();
  if (!rows) {
    stages.back().setRole("Load");
    std::swap(stages.front(), stages.back());
  }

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
