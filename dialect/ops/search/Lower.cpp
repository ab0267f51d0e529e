// Lowers a cluster of argmax ops to one search, whose stages run over the labels of the product.

#include "dialect/launch/Builder.h"
#include "dialect/launch/Simulator.h"
#include "dialect/ops/search/Score.h"

namespace mlir::ssm {

FusionRules ArgmaxOp::fusionRules() { return {.epilogue = Epilogue::None}; }

void ArgmaxOp::lower(LaunchBuilder &launches, const Group &group) {
  Score score = Score::of(getSource(), getAxis()).value(); // NOLINT(*-access)
  ContractOp product = score.product;
  Shape space = product.labelSizes();
  Axes free = allAxes(rankOf(product));
  auto follow = [&](ArrayRef<int64_t> labels) {
    return followAxes(product.getContext(), space, labels);
  };
  auto operand = [&](StringRef role, unsigned side) {
    StageOp stage = createStage(product.getLoc(), role, space);
    ElementBuilder(launches, stage).give(product.getOperand(side), follow(product.labelsOf(side)));
    return stage;
  };
  StageOp queries = operand("Queries", 1 - score.codes()), codes = operand("Codes", score.codes());

  Axes labels(rankOf(getSource()), -1);
  for (int64_t label : free)
    labels[score.axes[label]] = label;
  StageOp rank = createStage(getLoc(), "Score", space);
  StageOp store = createStage(getLoc(), "Store", space);
  ElementBuilder elements(launches, rank);
  elements.take(product, follow(free));
  unsigned unique = 0;
  for (auto [number, member] : llvm::enumerate(llvm::make_first_range(group.members))) {
    auto result = member.getDefiningOp<ArgmaxOp>();
    Value element = elements.at(result.getSource(), follow(labels));
    OpBuilder builder = OpBuilder::atBlockTerminator(rank.getBody());
    addStageOutput(rank,
                   result.getSmallest() ? -Term(element, {builder, result.getLoc()}) : element);
    Memory memory = launches.memoryOf(result, follow(without(labels, score.axis)));
    appendStore(store, result.getLoc(), addStageInput(store, elementOf(result)), memory);
    unique |= unsigned(result.getUnique()) << number;
  }

  // The CPU has queries side by side in a vector; a GPU thread has one query.
  bool cpu = launches.target == ssmc::Target::Cpu;
  Axes own = without(free, product.labelsOf(score.codes()));
  Axes rows = cpu ? popCollapsible(own, space, stridesOf(rank)) : own;
  Axes column{score.column()}, depth{rankOf(product)};
  Axes batch =
      llvm::filter_to_vector(without(free, rows), [&](int64_t l) { return l != column[0]; });
  assignCoordinates(queries, {batch, rows, depth});
  assignCoordinates(codes, {batch, column, depth});
  assignCoordinates(rank, {batch, rows, column}, cpu ? 1 : 2);
  assignCoordinates(store, {batch, rows, {}});
  launches.launch<SearchLaunch>(
      getLoc(), {queries, codes, rank, store}, elementOf(product), unique,
      SearchShape{extentOf(space, batch), extentOf(space, rows), space[column[0]], space.back()});
}

void SearchLaunch::simulate(SimulatedLaunch &run) {
  auto [batch, queries, codes, depth] = getShape();
  Term products = contract(run.load(0, {batch, queries, depth}), {0, 1, 3},
                           run.load(1, {batch, codes, depth}), {0, 2, 3}, {batch, queries, codes});
  SmallVector<Term> results = run.call(2, {batch, queries, codes}, products);
  for (auto [number, x] : llvm::enumerate(results))
    x = argmax(x, 2, /*smallest=*/false, getUnique() >> number & 1).reshape({batch, queries, 1});
  run.store(3, results);
}

} // namespace mlir::ssm
