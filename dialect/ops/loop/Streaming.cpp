// A loop over time on a stream. Each carried value is state.

#include "dialect/ops/loop/Loop.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

SmallVector<Term> runBlock(LoopOp loop, StreamBlock &block) {
  ArrayRef<Term> operands = block.operands;
  unsigned carries = loop.carries(), sliced = loop.getSequences().size();
  SmallVector<Term> before, sequences(operands.slice(carries, sliced));
  for (Term initial : operands.take_front(carries))
    before.push_back(block.carried(initial));
  if (block.lags())
    sequences.push_back(block.steps() >= 0);

  auto step = [&](ArrayRef<Term> carried, ArrayRef<Term> slices) {
    IRMapping copies = copyStep(block.site, loop, carried, slices.take_front(sliced),
                                operands.drop_front(carries + sliced));
    SmallVector<Term> next(block.site(loop.yielded(), copies));
    if (block.lags())
      for (auto [old, value] : llvm::zip_first(carried, next))
        value = select(slices.back().broadcast(old.shape()), value, old);
    return next;
  };
  LoopOp own = buildLoop(block.site, before, sequences, block.count, /*reverse=*/false, step);
  SmallVector<Term> results(block.site(own.getResults()));
  for (auto [state, history] : llvm::zip_first(before, results))
    block.keep(state, own.atEnd(history));
  return results;
}

std::optional<BlockRule> loopRule(LoopOp loop, const TimeQuery &query) {
  if (query.axis != 0)
    return std::nullopt;
  BlockRule rule{SmallVector<Reach>(loop->getNumOperands()),
                 [=](StreamBlock &block) { return runBlock(loop, block); }, Evidence::Recurrence,
                 /*carries=*/true, /*startsEarlier=*/query.result < loop.carries()};
  std::fill_n(rule.operands.begin() + loop.carries(), loop.getSequences().size(), Reach{0});
  return loop.getReverse() ? looksAhead(rule, "this loop runs backwards in time") : rule;
}

} // namespace

void streamLoops(MLIRContext &context) { WithBlockRule<LoopOp, loopRule>::attach(context); }

} // namespace mlir::ssm
