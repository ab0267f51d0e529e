// search. Its stages are over the labels of its product.

#include "passes/fuse/Lowering.h"

namespace mlir::ssm {
namespace {

void lowerSearch(Lowering &lowering, const Group &group, ArrayRef<int64_t>) {
  auto first = cast<ArgmaxOp>(group.anchor);
  Score score = Score::of(first.getSource(), int64_t(first.getAxis())).value(); // NOLINT(*-access)
  ContractOp product = score.product;
  Shape space = product.labelSizes(), free = allAxes(rankOf(product));
  auto follow = [&](ArrayRef<int64_t> labels) {
    return followAxes(product.getContext(), space, labels);
  };
  auto operand = [&](StringRef role, unsigned side) {
    StageOp stage = lowering.stage(product.getLoc(), role, space);
    giveValue(stage, ElementBuilder(lowering, stage)
                         .at(product.getOperand(side), follow(product.labelsOf(side))));
    return stage;
  };
  StageOp queries = operand("Queries", 1 - score.codes()), codes = operand("Codes", score.codes());

  Shape labels(rankOf(first.getSource()), -1);
  for (int64_t label : free)
    labels[score.axes[label]] = label;
  StageOp rank = lowering.stage(first.getLoc(), "Score", space);
  StageOp store = lowering.stage(first.getLoc(), "Store", space);
  ElementBuilder elements(lowering, rank);
  elements.take(product, follow(free));
  unsigned unique = 0;
  for (auto [number, member] : llvm::enumerate(llvm::make_first_range(group.members))) {
    auto result = member.getDefiningOp<ArgmaxOp>();
    Value element = elements.at(result.getSource(), follow(labels));
    OpBuilder builder = OpBuilder::atBlockTerminator(rank.getBody());
    giveValue(rank, result.getSmallest() ? -Term(element, {builder, result.getLoc()}) : element);
    Memory memory = lowering.memoryOf(result, follow(without(labels, score.axis)));
    appendStore(store, result.getLoc(), takeValue(store, elementOf(result)), memory.buffer,
                memory.position);
    unique |= unsigned(result.getUnique()) << number;
  }

  // The CPU has queries side by side in a vector; a GPU thread has one query.
  bool cpu = lowering.target == ssmc::Target::Cpu;
  Shape own = without(free, product.labelsOf(score.codes()));
  Shape rows = cpu ? takeCollapsible(own, space, stridesOf(rank)) : own;
  Shape column{score.column()}, depth{rankOf(product)};
  Shape batch =
      llvm::filter_to_vector(without(free, rows), [&](int64_t l) { return l != column[0]; });
  settle(queries, {batch, rows, depth});
  settle(codes, {batch, column, depth});
  settle(rank, {batch, rows, column}, cpu ? 1 : 2);
  settle(store, {batch, rows, {}});
  ParamOp shape =
      lowering.aggregate("ssmc::SearchShape", {extentOf(space, batch), extentOf(space, rows),
                                               space[column[0]], space.back()});
  lowering.launch(first.getLoc(), "search",
                  {cppName(elementOf(product)).str(), std::to_string(unique)},
                  {shape, queries, codes, rank, store});
}

} // namespace

const Template searchTemplate{rowMajorOnly, lowerSearch, /*takesEpilogue=*/false};

} // namespace mlir::ssm
