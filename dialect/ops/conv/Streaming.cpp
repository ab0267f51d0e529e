// Convolutions with short filters on a stream. The steps before a block take the place of padding.

#include "dialect/ops/conv/Windows.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

/// A convolution's geometry along the axis `time`.
struct Taps {
  Taps(const WindowFactors &f, int64_t time)
      : stride(f.strides[time - 2]), padding(f.padding[time - 2]),
        span((shapeOf(f.w)[time] - 1) * f.dilations[time - 2]) {}

  int64_t stride, padding, span;
};

std::optional<BlockRule> convRule(ConvOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (time < 2 || succeeded(op.operandTimeAxes(time)))
    return std::nullopt;
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    WindowFactors f = op.factors();
    f.w = block.operands[0];
    f.x = block.operands[1];
    f.padding[time - 2] = 0;
    return {slideWindows(block.site, ConvResult::Output, block.shapeFor(op, time), f)};
  };
  auto [stride, padding, span] = Taps(op.factors(), time);
  return BlockRule{
      {{}, {time, -padding, span - padding, stride, 1, padding > 0}}, build, Evidence::Window};
}

std::optional<BlockRule> transposedRule(ConvAdjointOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (time < 2 || succeeded(op.operandTimeAxes(time)))
    return std::nullopt;
  Taps taps(op.factors(), time);
  taps.span = std::max(taps.span, taps.stride - 1); // A short filter leaves gaps.
  auto build = [=](StreamBlock &block) mutable -> SmallVector<Term> {
    WindowFactors f = op.factors();
    f.w = block.operands[0];
    f.y = block.operands[1];
    f.padding[time - 2] = 0;
    Extent all = (shapeOf(f.y)[time] - 1) * taps.stride + taps.span + 1;
    return {slideWindows(block.site, ConvResult::Input, resized(shapeOf(op), time, all), f)
                .slice(time, block.shift + taps.padding, block.count)};
  };
  return BlockRule{
      {{}, {time, taps.padding - taps.span, taps.padding, 1, taps.stride, /*zeros=*/true}},
      build,
      Evidence::Window};
}

} // namespace

void streamConvolutions(MLIRContext &context) {
  WithBlockRule<ConvOp, convRule>::attach(context);
  WithBlockRule<ConvAdjointOp, transposedRule>::attach(context);
}

} // namespace mlir::ssm
