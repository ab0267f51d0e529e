#include "passes/stream/TimeAxis.h"

namespace mlir::ssm {
namespace {

class Candidates {
public:
  explicit Candidates(func::FuncOp function) {
    auto isInput = [](BlockArgument x) { return argumentPort(x).kind == "input"; };
    dependents = dependentsOf(function, llvm::to_vector_of<Value>(llvm::make_filter_range(
                                            function.getArguments(), isInput)));
    for (Evidence wanted : {Evidence::Recurrence, Evidence::Window, Evidence::Padding}) {
      for (Streamable op : function.getOps<Streamable>())
        for (int64_t axis : nonUnitAxes(shapeOf(op->getResult(0))))
          if (auto rule = ruleOf({op->getResult(0), axis}); rule && rule->evidence == wanted)
            traceBack({op->getResult(0), axis});
      if (!axes.empty())
        break;
    }
    llvm::stable_sort(axes, [](TimedValue a, TimedValue b) {
      return shapeOf(a.first)[a.second] > shapeOf(b.first)[b.second];
    });
  }

  SmallVector<TimedValue> axes;

private:
  std::optional<BlockRule> ruleOf(TimedValue timed) {
    return ruleFor(timed, [&](Value x) { return dependents.contains(x); });
  }

  /// Finds the inputs' axes that this one comes from, even through ops that cannot be streamed.
  void traceBack(TimedValue timed) {
    auto [value, axis] = timed;
    if (!hasAxis(value, axis) || !dependents.contains(value) || !seen.insert(timed).second)
      return;
    Operation *op = value.getDefiningOp();
    if (!op) {
      if (shapeOf(value)[axis] > 1)
        axes.push_back(timed);
      return;
    }
    std::optional<BlockRule> rule = ruleOf(timed);
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      traceBack({operand, rule ? rule->operands[index].axis
                               : llvm::find(shapeOf(operand), shapeOf(value)[axis]) -
                                     shapeOf(operand).begin()});
  }

  DenseSet<Value> dependents;
  DenseSet<TimedValue> seen;
};

} // namespace

std::unique_ptr<Timeline> chooseTimeline(func::FuncOp function) {
  std::unique_ptr<Timeline> best;
  for (Candidates candidates(function); TimedValue input : candidates.axes) {
    auto own = std::make_unique<Timeline>(function, input);
    if (!best || (!own->obstacle && (best->obstacle || own->longestDelay < best->longestDelay)))
      best = std::move(own);
  }
  return best;
}

} // namespace mlir::ssm
