// The views that shift or resample time, and padding, on a stream.

#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

std::optional<BlockRule> iotaRule(IotaOp, const TimeQuery &) {
  return BlockRule{.build = [](StreamBlock &block) { return SmallVector<Term>{block.steps()}; }};
}

std::optional<BlockRule> sliceRule(SliceOp op, const TimeQuery &query) {
  int64_t time = query.axis, step = op.stride();
  if (op.getAxis() != time)
    return std::nullopt;
  BlockRule rule{{{time, op.first(), op.first(), std::abs(step)}}, [=](StreamBlock &block) {
                   return SmallVector<Term>{block.operands[0].slice(time, 0, block.count, step)};
                 }};
  return step > 0 ? rule : looksAhead(rule, "this reverses time");
}

std::optional<BlockRule> stridedRule(StridedOp op, const TimeQuery &query) {
  int64_t axis = op.getAxis(), own = query.axis - axis, offset = op.getOffset(), last = offset;
  if (own < 0 || own >= int64_t(op.getStrides().size()) || op.getStrides()[own] == 0)
    return std::nullopt;
  for (auto [index, size, stride] : llvm::enumerate(op.sizes(), op.getStrides()))
    last += int64_t(index) == own ? 0 : int64_t((size - 1) * stride);
  auto build = [=](StreamBlock &block) mutable {
    return SmallVector<Term>{
        block.operands[0].strided(axis, resized(op.sizes(), own, block.count), op.getStrides())};
  };
  return BlockRule{{{axis, offset, last, op.getStrides()[own]}}, build, Evidence::Window};
}

/// Time may be split into frames, or frames joined into time, if it stays the slowest of the axes.
std::optional<BlockRule> reshapeRule(ReshapeOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  for (const ReshapeOp::Span &span : op.spans()) {
    if (span.result[0] != time || span.source.size() + span.result.size() == 2)
      continue;
    auto perStep = [](Value x, ArrayRef<int64_t> axes) -> int64_t {
      return countOf(picked(shapeOf(x), axes.drop_front()));
    };
    int64_t axis = span.source[0], up = perStep(op.getSource(), span.source),
            down = perStep(op, span.result), joined = span.source.back() - axis + 1;
    auto build = [=](StreamBlock &block) mutable {
      Term flat =
          block.operands[0].merge(axis, joined).slice(axis, block.shift, block.count * down);
      return SmallVector<Term>{flat.reshape(block.shapeFor(op, time))};
    };
    return BlockRule{{{axis, 1 - up, down - 1, down, up}}, build};
  }
  return std::nullopt;
}

/// The longest piece is the sequence. Those before it pad its start, and those after it pad an end
/// that a stream never reaches.
std::optional<BlockRule> concatRule(ConcatOp op, const TimeQuery &query) {
  int64_t time = query.axis;
  if (op.getAxis() != time)
    return std::nullopt;
  OperandRange pieces = op.getPieces();
  auto weight = [&](Value x) { return std::pair(query.varies(x), int64_t(shapeOf(x)[time])); };
  auto main =
      unsigned(llvm::max_element(pieces, [&](Value a, Value b) { return weight(a) < weight(b); }) -
               pieces.begin());
  auto ties = llvm::count_if(pieces, [&](Value x) { return weight(x) == weight(pieces[main]); });
  if (ties > 1 || shapeOf(pieces[main])[time] == 1 ||
      (!query.varies(op) && main + 1 < pieces.size()))
    return std::nullopt;

  int64_t before = op.startOf(main);
  bool zeros = llvm::all_of(pieces.take_front(main), isZero);
  BlockRule rule{SmallVector<Reach>(pieces.size(), {Reach::unused})};
  std::fill_n(rule.operands.begin(), zeros ? 0 : main, Reach());
  rule.operands[main] = {.axis = time, .first = -before, .last = -before, .zeros = zeros && main};
  rule.evidence = main > 0 && !query.varies(pieces[0]) ? Evidence::Padding : Evidence::None;
  rule.build = [=](StreamBlock &block) -> SmallVector<Term> {
    Term x = block.operands[main];
    if (zeros)
      return {x};
    Term steps = block.steps();
    Term start = gather(concat(ArrayRef(block.operands).take_front(main), time), steps, time);
    return {select((steps < steps.likeRuntime(before)).arrange(time, x.shape()), start, x)};
  };
  return rule;
}

} // namespace

void streamShapes(MLIRContext &context) {
  WithBlockRule<IotaOp, iotaRule>::attach(context);
  WithBlockRule<SliceOp, sliceRule>::attach(context);
  WithBlockRule<StridedOp, stridedRule>::attach(context);
  WithBlockRule<ReshapeOp, reshapeRule>::attach(context);
  WithBlockRule<ConcatOp, concatRule>::attach(context);
}

} // namespace mlir::ssm
