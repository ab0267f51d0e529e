// ATen's reductions, and the norms and losses made of them. They are written out in plain ops:
// the fuser makes one kernel of each, as it does of a norm that a model spells out itself.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// The axes that `dim` names, in ascending order; all of them if it is absent or empty.
Axes reducedAxes(const Node &n, Term x) {
  Axes axes = n.has("dim") ? n.axes("dim", x.rank()) : Axes();
  llvm::sort(axes);
  return axes.empty() ? allAxes(x.rank()) : axes;
}

Real countAlong(Term x, ArrayRef<int64_t> axes) { return countOf(picked(x.shape(), axes)); }

Term mean(Term x, ArrayRef<int64_t> axes) {
  Term total = x.sum(axes);
  // Multiplying by a rounded reciprocal would make the mean of equal values differ from them.
  return total / total.likeRuntime(countAlong(x, axes));
}

Term squaredMagnitude(Term x) { return isComplex(x) ? real(x * conj(x)) : x * x; }

struct Moments {
  Term mean, centred, variance;
};

Moments momentsOf(Term x, ArrayRef<int64_t> axes) {
  Term centre = mean(x, axes), centred = x - centre.spread(axes, x.shape());
  return {centre, centred, mean(squaredMagnitude(centred), axes)};
}

/// Rescales a variance for `correction` fewer degrees of freedom.
Term corrected(Term variance, Real count, double correction) {
  return variance * variance.likeRuntime(count / std::max<Real>(0.0, count - correction));
}

/// The derivative of the root is taken as zero at zero, as PyTorch does for norms.
Term safeRoot(Term x, double degree) {
  Term positive = nonzero(x);
  return select(equal(x, 0), 0, degree == 2 ? sqrt(positive) : pow(positive, 1 / degree));
}

/// A power of two that brings float32 numbers of about this size to where their squares, and
/// those of their differences, neither overflow nor vanish. It is one for ordinary sizes.
Term scaleFor(Term size) {
  Term down = select(size > 0x1p75, size.like(0x1p-96), 0x1p-45);
  Term up = select(size < 0x1p-75, size.like(0x1p96), 0x1p45);
  return select(size > 0x1p30, down, select(size < 0x1p-30, up, 1));
}

/// Eager computes a variance in float64. Scaling by a power of two avoids overflow in float32 too,
/// and float32 lets it share a launch with the rest of a norm.
template <bool Root, bool WithMean>
Results variance(const Node &n) {
  Term x = n.tensor().widened();
  Axes axes = reducedAxes(n, x);
  auto spread = [&](Term each) { return each.to(x.element()).spread(axes, x.shape()); };
  auto unbiased = [&](Term biased) {
    return corrected(biased, countAlong(x, axes), n.has("correction") ? n.real("correction") : 1);
  };
  bool single = partType(x.element()).isF32();
  Term centre = mean(x, axes);
  if (single) // The sum may overflow where the mean does not.
    centre = apply<GraftOp>(
        select(abs(centre) < INFINITY, centre, mean(x * 0x1p-40, axes) * 0x1p40), centre);
  Term scale =
      single
          ? scaleFor(abs(detach(x)).sum(axes) * real(centre).likeRuntime(1.0 / countAlong(x, axes)))
          : real(centre).like(1);
  Term centred = x - spread(centre), scaled = centred * spread(scale);
  // The mean of the centred values is the first mean's rounding error, which matters if the values
  // are close.
  Term excess = squaredMagnitude(mean(scaled, axes));
  Term square = mean(squaredMagnitude(scaled), axes);
  square = unbiased(select(square < INFINITY, square - detach(minimum(excess, square)), square));
  // The gradient bypasses the scaling, because the scale's square could make a cotangent overflow.
  Results results{Root ? safeRoot(square, 2) / scale
                       : apply<GraftOp>(square / scale / scale,
                                        unbiased(mean(squaredMagnitude(centred), axes)))};
  if (WithMean)
    results.push_back(centre);
  return results;
}

template <bool Largest>
Term extreme(Term x, ArrayRef<int64_t> axes) {
  return Largest ? x.max(axes) : x.min(axes);
}

/// An extreme in which NaNs share the gradient as ties do. In `amax` they make all of it NaN.
template <bool Largest>
Term extremeWithNanTies(Term x, ArrayRef<int64_t> axes) {
  Term best = extreme<Largest>(x, axes);
  if (!isa<FloatType>(x.element()))
    return best;
  Term chosen = equal(x, best.spread(axes, x.shape())) | isNan(x), wide = x.widened();
  Term share = select(chosen, wide, 0).sum(axes) / chosen.to(wide.element()).sum(axes);
  return apply<GraftOp>(best, share.to(x.element()));
}

Results vectorNorm(const Node &n) {
  Term x = n.tensor().widened();
  x = isComplex(x) ? x : x.to(n.arithmetic());
  Axes axes = reducedAxes(n, x);
  double order = n.real("ord");
  if (std::isinf(order))
    return (order > 0 ? extremeWithNanTies<true> : extremeWithNanTies<false>)(abs(x), axes);
  if (order == 0)
    return (~equal(x, 0)).to(n.arithmetic()).sum(axes);
  if (order == 1)
    return abs(x).sum(axes);
  Term powers = order == 2
                    ? squaredMagnitude(x)
                    : select(equal(x, 0), order > 0 ? 0 : INFINITY, pow(nonzero(abs(x)), order));
  return safeRoot(powers.sum(axes), order);
}

template <bool Largest>
Results argExtreme(const Node &n) {
  auto [x, axis] = n.alongOrFlat(n.tensor().widened());
  return argmax(x, axis, !Largest);
}

/// Along one axis, only the element whose index is returned gets a gradient.
template <bool Largest>
Results extremeWithIndex(const Node &n) {
  if (n.has("other"))
    return (Largest ? maximum : minimum)(n.operand(), n.operand("other"));
  if (!n.has("dim"))
    return extremeWithNanTies<Largest>(n.tensor(), allAxes(n.tensor().rank()));
  auto [x, axis] = n.alongOrFlat(n.tensor().widened());
  Term index = argmax(x, axis, !Largest);
  Term chosen = equal(x.site.iota(x.shape(), axis), index.spread(axis, x.shape()));
  return {select(chosen, x, 0).sum(axis), index};
}

/// `any` is the largest truth value, and `all` the smallest. An empty list of axes reduces nothing.
template <bool Largest>
Results truthOver(const Node &n) {
  Term x = n.tensor().to(n.site.builder->getI1Type());
  return extreme<Largest>(x, n.has("dim") ? n.axes("dim", x.rank()) : allAxes(x.rank()));
}

template <bool Logarithm>
Results softmax(const Node &n) {
  Term x = n.operand();
  Axes axes = n.axes("dim", x.rank());
  Term shifted = x - detach(x).max(axes).spread(axes, x.shape()), weights = exp(shifted);
  Term total = weights.sum(axes);
  return Logarithm ? shifted - log(total).spread(axes, x.shape())
                   : weights * (1 / total).spread(axes, x.shape());
}

Results logSumExp(const Node &n) {
  Term x = n.tensor().to(n.arithmetic());
  Axes axes = reducedAxes(n, x);
  // Subtracting the largest element changes neither value nor gradient, and keeps exp finite.
  Term largest = detach(x).max(axes);
  largest = select(equal(abs(largest), INFINITY), 0, largest);
  return log(exp(x - largest.spread(axes, x.shape())).sum(axes)) + largest;
}

/// A norm's output, mean and reciprocal deviation. Its `weight` and `bias` vary along `axes`.
Results normalise(const Node &n, const Moments &moments, ArrayRef<int64_t> reduced,
                  ArrayRef<int64_t> axes, StringRef eps = "eps") {
  Term scale = rsqrt(moments.variance + n.real(eps));
  Term x = moments.centred * scale.spread(reduced, moments.centred.shape());
  Shape shape = picked(x.shape(), axes);
  auto spread = [&](StringRef key) {
    return n.reshape(n.tensor(key).to(x.element()), shape).arrange(axes, x.shape());
  };
  if (n.has("weight"))
    x = x * spread("weight");
  return {n.has("bias") ? x + spread("bias") : x, moments.mean, scale};
}

Results layerNorm(const Node &n) {
  Term x = n.operand("input");
  size_t count = n.arg("normalized_shape").items().size();
  n.require(int64_t(count) <= x.rank(), "a shorter normalized_shape");
  Axes axes(ArrayRef(allAxes(x.rank())).take_back(count));
  return normalise(n, momentsOf(x, axes), axes, axes);
}

Results groupNorm(const Node &n) {
  Term x = n.tensorOfRank("input", 2).to(n.arithmetic());
  int64_t groups = n.bounded(n.arg("group").integer());
  x = n.reshape(x, replaced(x.shape(), 1, 1, {groups, x.size(1) / groups}));
  Axes axes = without(allAxes(x.rank()), {0, 1});
  return normalise(n, momentsOf(x, axes), axes, {1, 2});
}

/// PyTorch's CPU and cuDNN forms, which differ in two argument names and a spare result.
/// As `momentsOf`, but what rounding leaves of the first mean is taken off too. The CPU's batch
/// norm sums in float64, and so stays accurate where a channel's mean is far from zero.
Moments preciseMomentsOf(Term x, ArrayRef<int64_t> axes) {
  Term rough = detach(mean(x, axes)), shifted = x - rough.spread(axes, x.shape());
  Term rest = mean(shifted, axes), variance = mean(shifted * shifted, axes) - rest * rest;
  return {select(isNan(rest), rough, rough + rest), shifted - rest.spread(axes, x.shape()),
          select(variance < 0, 0, variance)};
}

Results batchNorm(const Node &n) {
  bool cudnn = n.has("epsilon");
  Term x = n.tensorOfRank("input", 2).to(n.arithmetic());
  Axes axes = without(allAxes(x.rank()), 1);
  auto running = [&](StringRef key) { return n.operand(key, x.element(), x.size(1)); };
  Moments moments;
  if (n.flag("training")) {
    moments = preciseMomentsOf(x, axes);
    auto update = [&](StringRef key, Term seen) {
      double rate = n.real(cudnn ? "exponential_average_factor" : "momentum");
      if (n.has(key))
        n.assign(key, detach((1 - rate) * running(key) + rate * seen), /*tracked=*/false);
    };
    update("running_mean", moments.mean);
    update("running_var", corrected(moments.variance, countAlong(x, axes), 1));
  } else {
    Term centre = running("running_mean");
    moments = {centre, x - centre.spread(axes, x.shape()), running("running_var")};
  }
  Results results = normalise(n, moments, axes, 1, cudnn ? "epsilon" : "eps");
  results.resize(cudnn ? 4 : 3);
  return results;
}

Results meanSquaredError(const Node &n) {
  Term x = n.tensor().to(n.arithmetic()), error = x - n.operand("target", x.element(), x.shape());
  int64_t reduction = n.arg("reduction").integer(); // None, mean or sum.
  Axes axes = allAxes(reduction ? x.rank() : 0);
  return reduction == 1 ? mean(error * error, axes) : (error * error).sum(axes);
}

} // namespace

void addReductions(Lowerings &table) {
  table["aten.sum"] = {
      LOWERING(n.tensor().to(n.result().element).widened().sum(reducedAxes(n, n.tensor())))};
  table["aten.mean"] = {LOWERING(mean(n.tensor().to(n.arithmetic()), reducedAxes(n, n.tensor())))};
  table["aten.var"] = {variance<false, false>};
  table["aten.std"] = {variance<true, false>};
  table["aten.var_mean"] = {variance<false, true>};
  table["aten.std_mean"] = {variance<true, true>};
  table["aten.linalg_vector_norm"] = {vectorNorm};
  table["aten.amax"] = {LOWERING(n.tensor().max(reducedAxes(n, n.tensor())))};
  table["aten.amin"] = {LOWERING(n.tensor().min(reducedAxes(n, n.tensor())))};
  table["aten.max"] = {extremeWithIndex<true>};
  table["aten.min"] = {extremeWithIndex<false>};
  table["aten.argmax"] = {argExtreme<true>};
  table["aten.argmin"] = {argExtreme<false>};
  table["aten.any"] = {truthOver<true>};
  table["aten.all"] = {truthOver<false>};
  table["aten._softmax"] = {softmax<false>};
  table["aten._log_softmax"] = {softmax<true>};
  table["aten.logsumexp"] = {logSumExp};
  table["aten.native_layer_norm"] = {layerNorm};
  table["aten.native_group_norm"] = {groupNorm};
  addAten(table,
          {"native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training",
           "cudnn_batch_norm"},
          {batchNorm});
  table["aten.mse_loss"] = {meanSquaredError};
}

} // namespace mlir::ssm::importer
