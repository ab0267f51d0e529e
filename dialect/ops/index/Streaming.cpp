// Running totals, short convolutions and overlapping frames, on a stream.

#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

std::optional<BlockRule> cumulativeRule(CumulativeOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (op.getAxis() != time)
    return std::nullopt;
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    Combine combine = op.getCombine();
    double least = isInexact(elementOf(op)) ? -INFINITY : -0x1p63;
    double neutral = combine == Combine::Sum ? 0 : combine == Combine::Product ? 1 : least;
    Term x = block.orBeforeStart(block.operands[0].to(inDoubles(elementOf(op))), time, neutral);
    Term before =
        block.carried(block.site.constant(resized(x.shape(), time, 1), x.element(), neutral));
    Term totals = block.site.infer<CumulativeOp>(concat({before, x}, time), time, combine);
    block.keep(before, totals.slice(time, block.count, 1));
    return {totals.slice(time, 1, block.count).to(elementOf(op))};
  };
  return BlockRule{{{time}}, build, Evidence::Window, /*carries=*/true};
}

std::optional<BlockRule> shortConvRule(ShortConvOp op, const TimeQuery &query) {
  int64_t time = query.axis, taps = shapeOf(op.getTaps())[time], offset = op.getOffset();
  if (op.getAxis() != time)
    return stepwiseRule(op, time, {time, taps == 1 ? -1 : time});
  auto build = [=](StreamBlock &block) mutable {
    return SmallVector<Term>{block.site.make<ShortConvOp>(
        block.shapeFor(op, time), elementOf(op), block.operands[0], block.operands[1], time,
        Extent(0), op.getDilation(), op.getAdjoint())};
  };
  int64_t last = offset + (taps - 1) * op.getDilation();
  return BlockRule{{{.axis = time, .first = offset, .last = last, .zeros = offset < 0}, {}},
                   build,
                   Evidence::Window};
}

/// The frames are the axis with the largest stride.
std::optional<BlockRule> overlapAddRule(OverlapAddOp op, const TimeQuery &query) {
  int64_t time = query.axis, axis = op.getAxis(), count = op.getStrides().size();
  if (time != axis)
    return stepwiseRule(op, time, time < axis ? time : time + count - 1);
  auto weight = [&](int64_t i) {
    return std::tuple(op.sizes()[i] > 1, int64_t(op.getStrides()[i]), int64_t(op.sizes()[i]));
  };
  int64_t frames = *llvm::max_element(allAxes(count),
                                      [&](int64_t a, int64_t b) { return weight(a) < weight(b); });
  int64_t hop = op.getStrides()[frames], offset = op.getOffset(), span = 0;
  if (hop == 0)
    return std::nullopt;
  for (int64_t i : without(allAxes(count), frames))
    span += (op.sizes()[i] - 1) * op.getStrides()[i];
  span = std::max(span, hop - 1);
  auto build = [=](StreamBlock &block) mutable {
    Term x = block.operands[0];
    Term sums =
        overlapAdd(x, axis, op.getStrides(), 0, (x.size(axis + frames) - 1) * hop + span + 1);
    return SmallVector<Term>{sums.slice(axis, block.shift - offset, block.count)};
  };
  return BlockRule{
      {{axis + frames, -offset - span, -offset, 1, hop, /*zeros=*/true}}, build, Evidence::Window};
}

} // namespace

void streamIndexing(MLIRContext &context) {
  WithBlockRule<CumulativeOp, cumulativeRule>::attach(context);
  WithBlockRule<ShortConvOp, shortConvRule>::attach(context);
  WithBlockRule<OverlapAddOp, overlapAddRule>::attach(context);
}

} // namespace mlir::ssm
