// The scans on a stream. Before the start, each has a decay of one and no input.

#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

std::optional<BlockRule> linearRule(LinearScanOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (op.getAxis() != time)
    return stepwiseRule(op, time, {time, time, time - (time > op.getAxis())});
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    Term before = block.carried(block.operands[2]);
    Term h = block.site.infer<LinearScanOp>(block.orBeforeStart(block.operands[0], time, 1),
                                            block.operands[1], before, time);
    block.keep(before, h.pick(time, block.count - 1));
    if (!op.getExclusive())
      return {h};
    return {stretchOf(concat({stack(before, time), h}, time), time, 0, block.count)};
  };
  BlockRule rule{
      {{time}, {.axis = time, .zeros = true}, {}}, build, Evidence::Recurrence, /*carries=*/true};
  return op.getReverse() ? looksAhead(rule, "this recurrence runs backwards in time") : rule;
}

std::optional<BlockRule> matrixRule(MatrixScanOp op, const TimeQuery &query) {
  constexpr int64_t time = 2;
  if (query.result != 0 || query.axis != time)
    return std::nullopt;
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    ArrayRef<Term> x = block.operands;
    Term before = block.carried(x[4]), decay = block.orBeforeStart(x[3], time, !op.getRates());
    auto own = MatrixScanOp::create(*block.site.builder, block.site.location, x[2].getType(),
                                    x[4].getType(), x[0], x[1], x[2], decay, before,
                                    op.getErase() ? Value(x[5]) : Value(),
                                    op.getRates() ? Value(x[5]) : Value());
    block.keep(before, block.site(own.getLast()));
    return SmallVector<Term>(block.site(own.getResults()));
  };
  Reach steps{.axis = time, .zeros = true};
  BlockRule rule{{steps, steps, steps, {time}, {}, op.getErase() ? steps : Reach()},
                 build,
                 Evidence::Recurrence,
                 /*carries=*/true};
  rule.operands.truncate(op->getNumOperands());
  return rule;
}

std::optional<BlockRule> logCumSumExpRule(LogCumSumExpOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (op.getAxis() != time)
    return stepwiseRule(op, time, time);
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    Term x = block.orBeforeStart(block.operands[0].to(inDoubles(elementOf(op))), time, -INFINITY);
    Term before =
        block.carried(block.site.constant(resized(x.shape(), time, 1), x.element(), -INFINITY));
    Term all = concat({before, x}, time);
    Term totals = block.site.remake(op, all, all.shape(), all.element());
    block.keep(before, totals.slice(time, block.count, 1));
    return {totals.slice(time, 1, block.count).to(elementOf(op))};
  };
  return BlockRule{{{time}}, build, Evidence::Recurrence, /*carries=*/true};
}

} // namespace

void streamScans(MLIRContext &context) {
  WithBlockRule<LinearScanOp, linearRule>::attach(context);
  WithBlockRule<MatrixScanOp, matrixRule>::attach(context);
  WithBlockRule<LogCumSumExpOp, logCumSumExpRule>::attach(context);
}

} // namespace mlir::ssm
