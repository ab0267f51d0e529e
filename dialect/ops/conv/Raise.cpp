#include "dialect/ops/Match.h"
#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/conv/Windows.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

/// A real signal whose spectrum is a factor of a product.
struct Signal {
  Embedded samples;
  Extent length; ///< Without the zeros that pad it.
  Extent rows;
};

/// How many elements of the last axis come before its padding with zeros.
Extent unpaddedLength(Value padded) {
  Embedded seen(padded);
  Extent length = shapeOf(padded).back();
  auto pieces = seen.as<ConcatOp>();
  if (!pieces || seen.axes[pieces.getAxis()] != rankOf(padded) - 1)
    return length;
  for (Value piece : llvm::reverse(pieces.getPieces().drop_front())) {
    if (!isZero(piece))
      break;
    length -= shapeOf(piece)[pieces.getAxis()];
  }
  return length;
}

/// Finds the spectra in a product, and gathers its real constant factors into `scale`.
LogicalResult findSignals(const Embedded &product, IrfftOp inverse, SmallVector<Signal> &signals,
                          Real &scale) {
  for (const Embedded &factor : factorsOf(product)) {
    auto quotient = factor.as<DivOp>();
    if (std::optional<Real> number = realConstantOf(quotient ? quotient.getB() : factor.value)) {
      scale = scale * (quotient ? 1.0 / *number : *number);
      if (quotient && failed(findSignals(factor.operand(0), inverse, signals, scale)))
        return failure();
      continue;
    }
    auto pairs = factor.as<AsComplexOp>();
    auto forward = pairs ? pairs.getSource().getDefiningOp<RfftOp>() : RfftOp();
    if (!forward || factor.axes.back() != rankOf(inverse) - 1 ||
        shapeOf(forward.getSource()).back() != shapeOf(inverse).back())
      return failure();
    scale = scale * forward.getScale();
    Value samples = forward.getSource();
    signals.push_back(
        {{samples, factor.axes}, unpaddedLength(samples), countOf(shapeOf(samples).drop_back())});
  }
  return success();
}

/// The range of the last axis that the users of `value` read.
std::pair<Extent, Extent> usedRange(Value value) {
  Extent begin = shapeOf(value).back(), end = 0;
  for (Operation *user : value.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || slice.getAxis() != rankOf(value) - 1)
      return {0, shapeOf(value).back()};
    Extent last = slice.first() + (slice.count() - 1) * slice.stride();
    begin = std::min({begin, slice.first(), last});
    end = std::max({end, slice.first() + 1, last + 1});
  }
  return {begin, end};
}

/// irfft(rfft(u, n) * rfft(k, n), n)[..., begin:end]  ->  long_conv(u, k)
///
/// The transform computes y[t] = sum_s u[s] k[(t - s) mod n]. If no negative lag t - s wraps round
/// to a tap, that is the linear convolution. Otherwise the taps at the end of k are those of the
/// negative lags, and moving them to the front gives a two-sided filter; but only while no tap
/// serves two lags, which would make the convolution truly circular.
LogicalResult raiseLongConv(IrfftOp op, PatternRewriter &rewriter) {
  Extent size = shapeOf(op).back();
  int64_t time = rankOf(op) - 1;
  Real scale = op.getScale().isSame(1.0 / Real(size)) ? 1.0 : op.getScale() * size;
  auto pairs = op.getSource().getDefiningOp<AsRealOp>();
  SmallVector<Signal> signals;
  if (!pairs || failed(findSignals(Embedded(pairs.getSource()), op, signals, scale)) ||
      signals.size() != 2)
    return rewriter.notifyMatchFailure(op, "not a product of two spectra of its own size");
  if (signals[0].rows.hint() < signals[1].rows.hint())
    std::swap(signals[0], signals[1]);
  const Signal &input = signals[0], &filter = signals[1];

  auto [begin, end] = usedRange(op);
  Extent lowestLag = begin - input.length + 1;
  bool wraps = lowestLag + size < filter.length;
  if (wraps && end - lowestLag > size)
    return rewriter.notifyMatchFailure(op, "convolution is circular");
  if (begin >= end || lowestLag >= filter.length)
    return rewriter.notifyMatchFailure(op, "no used output depends on the signals");

  OpSite site(rewriter, raisedLocation(op, LongConvOp::getOperationName()));
  Axes axes = allAxes(time + 1);
  Shape filterShape(shapeOf(op));
  for (int64_t axis : allAxes(time))
    if (!filter.samples.variesAlong(axis))
      filterShape[axis] = 1;
  Term u = input.samples.arranged(site, axes, shapeOf(op)).slice(time, 0, input.length);
  Term k = filter.samples.arranged(site, axes, filterShape);
  k = wraps ? concat({k.slice(time, size + lowestLag, -lowestLag), k.slice(time, 0, end)}, time)
            : k.slice(time, 0, filter.length);
  if (scale.isSymbolic() || std::abs(scale.fixed() - 1) > 1e-14) // 1 / n times n may be inexact.
    k = k * k.likeRuntime(scale);
  Term y = site.make<LongConvOp>(resized(shapeOf(op), time, end - begin), u.element(), u, k,
                                 wraps ? begin - lowestLag : begin);
  emitRemark(op.getLoc()) << raisedRemark << (wraps ? "two-sided" : "causal")
                          << " long convolution of length " << input.length.hint();
  // Every user reads within the range, so the padding folds away.
  rewriter.replaceOp(op, y.pad(time, begin, size - end));
  return success();
}

/// long_conv(u, k) + d * u  ->  long_conv(u, k + d at lag zero)
///
/// The skip then costs nothing in forward, and its gradient is one tap of the filter's.
template <unsigned Side>
LogicalResult foldSkipIntoFilter(AddOp op, PatternRewriter &rewriter) {
  Embedded y(op.getOperand(Side));
  auto conv = y.as<LongConvOp>();
  if (!conv || !conv->hasOneUse() || !op.getOperand(Side).hasOneUse() ||
      countOf(conv) != countOf(op))
    return rewriter.notifyMatchFailure(op, "not the only use of a long convolution");
  if (shapeOf(conv.getU()) != shapeOf(conv) || conv.getOffset() >= shapeOf(conv.getK()).back())
    return rewriter.notifyMatchFailure(op, "the filter has no tap for lag zero");

  // Autocast rounds the skip's operands, which this fold may keep in full precision.
  bool autocast = op->getParentOfType<ModuleOp>()->hasAttr(autocastAttribute);
  auto uncast = [&](Embedded x) {
    while (autocast && x.as<ConvertOp>() && isInexact(elementOf(x.operand(0).value)))
      x = x.operand(0);
    return x;
  };
  Embedded skip = uncast(Embedded(op.getOperand(1 - Side))), u = uncast({conv.getU(), y.axes});
  if (!skip.as<MulOp>() || (uncast(skip.operand(0)) != u && uncast(skip.operand(1)) != u))
    return rewriter.notifyMatchFailure(op, "the other term is not a multiple of the input");
  Embedded gain = uncast(skip.operand(uncast(skip.operand(0)) == u ? 1 : 0));

  OpSite site(rewriter, op.getLoc());
  Term k = site(conv.getK());
  int64_t time = k.rank() - 1;
  for (int64_t axis : allAxes(k.rank()))
    if (y.axes[axis] >= 0 && gain.variesAlong(y.axes[axis]) && (axis == time || k.size(axis) == 1))
      return rewriter.notifyMatchFailure(op, "the gain varies where the filter cannot");

  Term tap = site.iota(k.shape(), time);
  Term lagZero = equal(tap, tap.likeRuntime(conv.getOffset()));
  k = k + select(lagZero, gain.arranged(site, y.axes, k.shape()).to(k.element()), 0);
  Term folded =
      OpSite(rewriter, conv.getLoc()).remake(conv, {conv.getU(), k}, shapeOf(conv), k.element());
  emitRemark(op.getLoc()) << raisedRemark << "skip connection, folded into the filter";
  rewriter.replaceOp(op, folded.arrange(y.axes, shapeOf(op)));
  return success();
}

void addConvolutionPatterns(RewritePatternSet &patterns) {
  patterns.add(raiseLongConv).add(foldSkipIntoFilter<0>).add(foldSkipIntoFilter<1>);
}

} // namespace

const Family convFamily{.addRaisingPatterns = addConvolutionPatterns,
                        .offerAlgorithms =
                            [](Operation *op, Choice &choice) {
                              offerTransforms(op, choice);
                              offerWindows(op, choice);
                            },
                        .attachInterfaces = streamConvolutions};

} // namespace mlir::ssm
