// Finds a linear scan in its closed form over logarithms (Heinsen, 2023), as minGRU writes it.

#include "dialect/ops/Match.h"
#include "dialect/ops/scan/Expansion.h"
#include "dialect/ops/scan/Raise.h"

namespace mlir::ssm {
namespace {

using expansion::unconverted;

CumulativeOp asRunningSum(Value value, int64_t axis) {
  auto sums = unconverted(value).getDefiningOp<CumulativeOp>();
  return sums && sums.getCombine() == Combine::Sum && sums.getAxis() == axis ? sums : nullptr;
}

/// A running sum, which may have a zero in front of it to make room for an initial state.
struct RunningSum {
  RunningSum(Value value, int64_t axis) : whole(unconverted(value)) {
    auto pieces = whole.getDefiningOp<ConcatOp>();
    padded = pieces && pieces.getAxis() == axis && pieces.getNumOperands() == 2 &&
             isZero(pieces.getOperand(0)) && shapeOf(pieces.getOperand(0))[axis] == 1;
    sums = asRunningSum(padded ? pieces.getOperand(1) : whole, axis);
  }

  /// Whether `value` is the part of the sum that `slice` would take, or all of it for no slice.
  bool hasPart(Value value, SliceOp slice) {
    if (!slice)
      return value == whole;
    auto own = value.getDefiningOp<SliceOp>();
    Value source = own ? unconverted(own.getSource()) : value;
    bool lacksZero = padded && source == sums && slice.getAxis() == sums.getAxis();
    if (!own)
      return lacksZero && slice.first() == 1 && slice.stride() == 1;
    return (source == whole || lacksZero) && own.getAxis() == slice.getAxis() &&
           own.first() + lacksZero == slice.first() && own.stride() == slice.stride();
  }

  Value whole;
  bool padded;
  CumulativeOp sums;
};

/// The x of softplus(x) as the importer writes it: max(x, 0) + log1p(exp(-|x|)), with selects.
Value argumentOfSoftplus(Value value) {
  auto sum = value.getDefiningOp<AddOp>();
  auto ramp = sum ? sum.getA().getDefiningOp<SelectOp>() : SelectOp();
  auto log = ramp ? sum.getB().getDefiningOp<Log1pOp>() : Log1pOp();
  auto power = log ? log.getA().getDefiningOp<ExpOp>() : ExpOp();
  auto magnitude = power ? power.getA().getDefiningOp<SelectOp>() : SelectOp();
  if (!magnitude)
    return {};
  auto negates = [](Value a, Value b) {
    return a.getDefiningOp<NegOp>() && a.getDefiningOp<NegOp>().getA() == b;
  };
  Value x = ramp.getB();
  // Any condition would do, since log(1 + e^x) = x + log(1 + e^-x).
  bool matches = isZero(ramp.getC()) && magnitude.getA() == ramp.getA() && magnitude.getC() == x &&
                 (negates(magnitude.getB(), x) || negates(x, magnitude.getB()));
  return matches ? x : Value();
}

/// exp(-softplus(x))  ->  1 / (1 + exp(x)), or null for any other `value`. Unlike a sigmoid's, the
/// quotient's derivative keeps its precision near one.
Term expOfMinusSoftplus(Term value, Type element) {
  // F.softplus gives x itself above a threshold, which float32 cannot tell from the formula.
  constexpr double leastThreshold = 17;
  auto linear = value.getDefiningOp<SelectOp>();
  Value x = argumentOfSoftplus(linear ? Value(linear.getC()) : Value(value));
  auto above = linear ? linear.getA().getDefiningOp<LessOp>() : LessOp();
  if (!x || (linear && (!above || above.getB() != x || linear.getB() != x)))
    return {};
  Term wide = value.site(x).to(element), gate = 1 / (1 + exp(wide));
  if (!linear || (element.isF32() && constantOf(above.getA()).value_or(0).real() >= leastThreshold))
    return gate;
  return select(value.site(above.getResult()),
                exp(-maximum(wide, value.site(above.getA()).to(element))), gate);
}

/// exp(x) with no logarithm taken, if x is built from the logarithms of gates. Otherwise null.
Term withoutLogarithms(Term x, Type element, int depth = 0) {
  constexpr int deepest = 6;
  Operation *op = unconverted(x).getDefiningOp();
  if (!op || depth > deepest)
    return {};
  auto operand = [&](unsigned index) { return x.site(op->getOperand(index)); };
  auto inner = [&](unsigned index) {
    return withoutLogarithms(operand(index), element, depth + 1);
  };
  if (isa<LogOp>(op))
    return select(operand(0) < 0, NAN, operand(0).to(element));
  if (isa<NegOp>(op))
    return expOfMinusSoftplus(x.site(unconverted(operand(0))), element);
  if (auto whole = dyn_cast<ConcatOp>(op)) {
    SmallVector<Term> pieces;
    for (unsigned index : llvm::seq(op->getNumOperands())) {
      Term plain = inner(index);
      pieces.push_back(plain ? plain : exp(operand(index).to(element)));
    }
    return concat(pieces, whole.getAxis());
  }
  if (!isa<AddOp, SelectOp>(op))
    return {};
  Term first = inner(op->getNumOperands() - 2), second = inner(op->getNumOperands() - 1);
  if (!first || !second)
    return {};
  return isa<AddOp>(op) ? first * second : select(operand(0), first, second);
}

Term exponential(Term x, Type element) {
  Term plain = withoutLogarithms(x, element);
  return plain ? plain : exp(x.to(element));
}

/// exp(A + logcumsumexp(b - A)), where A = cumsum(a)  ->  linear_scan(exp(a), exp(b), 0)
///
/// Without the outer exp the states could underflow where their logarithms do not. A slice of the
/// result has moved inside the sum, and goes back outside.
LogicalResult raiseLogSpaceScan(ExpOp op, PatternRewriter &rewriter) {
  auto sum = unconverted(op.getA()).getDefiningOp<AddOp>();
  for (unsigned side = 0; sum && side < 2; ++side) {
    Value inner = unconverted(sum.getOperand(side));
    auto slice = inner.getDefiningOp<SliceOp>();
    auto logSums = (slice ? unconverted(slice.getSource()) : inner).getDefiningOp<LogCumSumExpOp>();
    auto shifted = logSums ? unconverted(logSums.getSource()).getDefiningOp<SubOp>() : SubOp();
    if (!shifted)
      continue;
    RunningSum decays(shifted.getB(), logSums.getAxis());
    if (!decays.sums || !decays.hasPart(unconverted(sum.getOperand(1 - side)), slice))
      continue;

    // Slices of one closed form then share a scan.
    rewriter.setInsertionPoint(logSums);
    OpSite site(rewriter, raisedLocation(logSums, LinearScanOp::getOperationName()));
    int64_t axis = logSums.getAxis();
    Type element = elementOf(logSums.getResult());
    Term a = exponential(site(decays.sums.getSource()), element).pad(axis, decays.padded, 0, 1);
    Term b = exponential(site(shifted.getA()), element);
    Term states =
        site.infer<LinearScanOp>(a, b, site.constant(without(b.shape(), axis), element, 0), axis);
    if (slice)
      states = site.remake(slice, states, shapeOf(op), element);
    rewriter.replaceOp(op, states.to(elementOf(op)));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "not the closed form of a scan");
}

} // namespace

void addLogSpacePatterns(RewritePatternSet &patterns) { patterns.add(raiseLogSpaceScan); }

} // namespace mlir::ssm
