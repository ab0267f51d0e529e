#include "dialect/stream/Rule.h"

#include "StreamInterfaces.cpp.inc"

namespace mlir::ssm {

BlockRule stepwiseRule(Operation *op, int64_t time, ArrayRef<int64_t> axes) {
  auto build = [=](StreamBlock &block) -> SmallVector<Term> {
    Value result = op->getResult(0);
    Shape shape = block.shapeFor(result, time);
    if (auto product = dyn_cast<ContractOp>(op))
      return {contract(block.operands[0], product.getLhsLabels(), block.operands[1],
                       product.getRhsLabels(), shape)};
    return {
        block.site.remake(op, llvm::to_vector_of<Value>(block.operands), shape, elementOf(result))};
  };
  return {SmallVector<Reach>(llvm::map_range(axes, [](int64_t axis) { return Reach{axis}; })),
          build};
}

BlockRule looksAhead(BlockRule rule, const Twine &because) {
  rule.problem = ("it looks ahead without bound, because " + because).str();
  rule.advice = "make this causal, or stream the part of the model before it";
  return rule;
}

Term stretchOf(Term x, int64_t axis, Extent start, Extent count) {
  return count == x.size(axis) ? x : x.strided(axis, count, Extent(1), start);
}

} // namespace mlir::ssm
