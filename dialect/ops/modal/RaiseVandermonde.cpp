#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

/// Recomputes small elementwise expressions in float64, from their inputs. Discretising an SSM
/// subtracts nearly equal numbers, and a phase's error grows with the length; on H x N values the
/// extra precision is free.
class Widener {
public:
  Widener(OpBuilder &builder, int64_t mostElements)
      : builder(builder), mostElements(mostElements) {}

  Term operator()(Value value) {
    Term narrow(value, {builder, value.getLoc()});
    if (!partType(narrow.element()).isF32())
      return narrow;
    if (Value known = widened.lookup(value))
      return narrow.site(known);
    Type wide = inDoubles(narrow.element());
    Operation *op = value.getDefiningOp();
    bool recomputes =
        isa_and_present<Pointwise, Reindexing, ConstantOp, ConcatOp, AsRealOp, AsComplexOp>(op) &&
        !isa<RandomOp, ConvertOp>(op) && countOf(value).hint() <= mostElements;
    if (!recomputes)
      return narrow.site(widened[value] = narrow.to(wide));
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value { return (*this)(x); });
    return narrow.site(widened[value] = narrow.site.remake(op, operands, narrow.shape(), wide));
  }

private:
  OpBuilder &builder;
  int64_t mostElements;
  DenseMap<Value, Value> widened;
};

/// The axis along which `x` counts 0, 1, 2, ..., if it does; otherwise -1.
int64_t countingAxis(Embedded x) {
  while ((x.as<ConvertOp>() && accumulatorType(elementOf(x.value)) == elementOf(x.value)) ||
         (x.as<ComplexOp>() && isZero(x.operand(1).value)))
    x = x.operand(0);
  return x.as<IotaOp>() ? x.axes[0] : -1;
}

/// The factor exp(x l) of a sum: the factors of x, and the axis along which l counts.
struct Powers {
  SmallVector<Embedded> rates;
  int64_t time;
};

std::optional<Powers> takePowers(SumOfProducts &sum) {
  SmallVector<Embedded> &factors = sum.factors;
  for (auto *factor = factors.begin(); factor != factors.end(); ++factor) {
    if (!factor->as<ExpOp>())
      continue;
    SmallVector<Embedded> rates = factorsOf(factor->operand(0));
    // The frequencies may be an arange too. Prefer one that is not summed over, which makes this a
    // kernel.
    auto *steps = llvm::find_if(rates, [&](const Embedded &rate) {
      return countingAxis(rate) >= 0 && countingAxis(rate) != sum.summed;
    });
    if (steps == rates.end())
      steps = llvm::find_if(rates, [](const Embedded &rate) { return countingAxis(rate) >= 0; });
    if (steps != rates.end()) {
      int64_t time = countingAxis(*steps);
      rates.erase(steps);
      factors.erase(factor);
      return Powers{rates, time};
    }
  }
  return std::nullopt;
}

/// The space of a Vandermonde op's modes: all other axes of the sum but time, then the modes'.
class ModeSpace {
public:
  ModeSpace(const SumOfProducts &sum, int64_t time, int64_t modes, OpSite site)
      : axes(endingIn(without(allAxes(sum.space.size()), time), modes)), shape(sum.sizesOf(axes)),
        site(site), widen(*site.builder, 2 * countOf(shape).hint()) {}

  /// In complex128.
  Term product(ArrayRef<Embedded> factors) {
    Term all = site.constant(shape, ComplexType::get(site.builder->getF64Type()), 1);
    for (const Embedded &factor : factors)
      all = all * widen(factor.arranged(site, axes, shape)).to(all.element());
    return all;
  }

  const Axes axes;
  const Shape shape;

private:
  OpSite site;
  Widener widen;
};

/// sum_n v[n] exp(x[n] l)  ->  vandermonde(v, x) + i vandermonde(-i v, x)
///
/// Models keep only the real part, which leaves the second term unused.
LogicalResult raiseKernel(const SumOfProducts &sum, const Powers &powers,
                          PatternRewriter &rewriter) {
  if (anyVariesAlong(sum.factors, powers.time))
    return rewriter.notifyMatchFailure(sum.op, "a weight changes with time");
  OpSite site(rewriter, raisedLocation(sum.op, VandermondeOp::getOperationName()));
  ModeSpace modes(sum, powers.time, sum.summed, site);
  Term v = modes.product(sum.factors), x = asReal(modes.product(powers.rates));
  Value result = sum.op->getResult(0);
  auto kernel = [&](Term weights) {
    return vandermonde(weights, x, sum.space[powers.time], partType(elementOf(result)))
        .moveAxis(v.rank() - 1, sum.resultAxes(powers.time)[0]);
  };
  Term realPart = kernel(v);
  emitRemark(sum.op->getLoc()) << raisedRemark << "Vandermonde kernel of " << v.size(-1).hint()
                               << " modes and length " << sum.space[powers.time].hint();
  rewriter.replaceOp(sum.op,
                     isComplex(result) ? complex(realPart, kernel(v * v.like({0, -1}))) : realPart);
  return success();
}

/// sum_l u[l] v[n] exp(x[n] l)  ->  v vandermonde_adjoint(u, x), which is how a state is carried.
LogicalResult raiseProjection(const SumOfProducts &sum, const Powers &powers,
                              PatternRewriter &rewriter) {
  SmallVector<Embedded> signals, weights;
  for (const Embedded &factor : sum.factors)
    (factor.variesAlong(powers.time) ? signals : weights).push_back(factor);
  Axes axes = allAxes(sum.space.size());
  auto axis = llvm::find_if(llvm::reverse(axes), [&](int64_t i) {
    return anyVariesAlong(powers.rates, i) && !anyVariesAlong(signals, i);
  });
  if (signals.empty() || axis == axes.rend())
    return rewriter.notifyMatchFailure(sum.op, "no signal meets several modes");

  OpSite site(rewriter, raisedLocation(sum.op, VandermondeAdjointOp::getOperationName()));
  ModeSpace modes(sum, powers.time, *axis, site);
  Axes along = resized(modes.axes, int64_t(modes.axes.size()) - 1, powers.time);
  Term u = signals[0].arranged(site, along, sum.sizesOf(along));
  for (const Embedded &signal : llvm::drop_begin(signals))
    u = u * signal.arranged(site, along, u.shape());
  Term x = asReal(modes.product(powers.rates)), total = project(real(u), x);
  auto parts = signals[0].as<ComplexOp>();
  bool isReal = signals.size() == 1 && parts && isZero(parts.getB());
  if (isComplex(u) && !isReal)
    total = total + project(imag(u), x) * total.like({0, 1});
  total = total * modes.product(weights);
  Value result = sum.op->getResult(0);
  emitRemark(sum.op->getLoc()) << raisedRemark << "projection of " << u.size(-1).hint()
                               << " steps onto " << total.size(-1).hint() << " modes";
  rewriter.replaceOp(
      sum.op, total.to(elementOf(result)).arrange(sum.resultAxes(modes.axes), shapeOf(result)));
  return success();
}

} // namespace

LogicalResult raiseVandermonde(SumOfProducts sum, PatternRewriter &rewriter) {
  std::optional<Powers> powers = takePowers(sum);
  if (!powers)
    return rewriter.notifyMatchFailure(sum.op, "no factor is exp(x * arange)");
  if (anyVariesAlong(powers->rates, powers->time))
    return rewriter.notifyMatchFailure(sum.op, "a rate changes with time");
  return powers->time == sum.summed ? raiseProjection(sum, *powers, rewriter)
                                    : raiseKernel(sum, *powers, rewriter);
}

} // namespace mlir::ssm
