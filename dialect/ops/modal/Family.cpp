// What this family adds to the passes. Besides its patterns, it gives a long_conv that is a
// diagonal SSM a chunked algorithm and a streaming form.

#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/modal/Terms.h"

namespace mlir::ssm {
namespace {

template <class Op>
LogicalResult raiseSum(Op op, PatternRewriter &rewriter) {
  std::optional<SumOfProducts> sum = SumOfProducts::of(op);
  if (!sum)
    return rewriter.notifyMatchFailure(op, "not a full-precision sum over one axis");
  return success(succeeded(raiseVandermonde(*sum, rewriter)) ||
                 succeeded(raiseCauchy(*sum, rewriter)));
}

/// select(iota == 0, gain, 0), as foldSkipIntoFilter leaves it.
bool isTapAtLagZero(const Embedded &term, int64_t time) {
  if (!term.as<SelectOp>() || !isZero(term.operand(2).value) || term.operand(1).variesAlong(time))
    return false;
  Embedded condition = term.operand(0);
  return condition.as<EqualOp>() && condition.operand(0).as<IotaOp>() &&
         condition.operand(0).variesAlong(time) && isZero(condition.operand(1).value);
}

/// A causal long convolution whose filter is a Vandermonde kernel: a diagonal SSM.
class DiagonalSystem {
public:
  /// Matches without building anything. The filter must be as long as the signal, because a
  /// recurrence cannot express a truncated one.
  static std::optional<DiagonalSystem> of(LongConvOp conv) {
    DiagonalSystem system(conv.getK());
    if (conv.getOffset() != 0 || shapeOf(conv.getU()) != shapeOf(conv) ||
        shapeOf(conv.getK()).back() < shapeOf(conv).back() ||
        failed(system.takeTerm(Embedded(conv.getK()))) || !system.kernel)
      return std::nullopt;
    return system;
  }

  Extent modes() const { return shapeOf(kernel->as<VandermondeOp>().getX()).drop_back().back(); }

  /// The operands v, x and skip of a diagonal_conv, but with `v` and `x` complex.
  std::array<Term, 3> build(OpSite site) const {
    // The modes take the place of time.
    int64_t time = rankOf(filter) - 1;
    Axes axes = allAxes(time + 1);
    Shape shape = resized(shapeOf(filter), time, modes());
    auto op = kernel->as<VandermondeOp>();
    Term v = asComplex(site(op.getV())).arrange(kernel->axes, shape);
    Term x = asComplex(site(op.getX())).arrange(kernel->axes, shape);
    Term skip = site.constant(resized(shape, time, 1), elementOf(op.getX()), 0);
    for (const Embedded &scale : scales)
      v = v * scale.arranged(site, axes, shape).to(v.element());
    for (const Embedded &gain : skips)
      skip = skip + gain.arranged(site, axes, skip.shape()).to(skip.element());
    return {v, x, skip};
  }

private:
  explicit DiagonalSystem(Value filter) : filter(filter) {}

  LogicalResult takeTerm(const Embedded &term) {
    int64_t time = rankOf(filter) - 1;
    if (term.as<AddOp>())
      return success(succeeded(takeTerm(term.operand(0))) && succeeded(takeTerm(term.operand(1))));
    if (isTapAtLagZero(term, time)) {
      skips.push_back(term.operand(1));
      return success();
    }
    if (kernel)
      return failure();
    for (const Embedded &factor : factorsOf(term)) {
      if (!factor.variesAlong(time))
        scales.push_back(factor);
      else if (!kernel && factor.as<VandermondeOp>() && factor.axes.back() == time)
        kernel = factor;
      else
        return failure();
    }
    return success(kernel.has_value());
  }

  Value filter;
  std::optional<Embedded> kernel;
  SmallVector<Embedded> scales, skips;
};

void offerChunked(Operation *op, Choice &choice) {
  auto conv = dyn_cast<LongConvOp>(op);
  std::optional<DiagonalSystem> system = conv ? DiagonalSystem::of(conv) : std::nullopt;
  if (!system)
    return;
  choice.subject = "diagonal SSM of length " + std::to_string(shapeOf(conv).back().hint());
  constexpr int64_t mostModesOnGpu = 32;
  double picoseconds = picosecondsPerSlot * (slotsPerTensorProduct * 11 * 64 + 3 * 32);
  if (choice.target == ssmc::Target::Cpu) {
    // These are fitted along with the transforms' costs. A transform must first form the filter.
    // The chunked form pads its modes to a vector, and spreads its tables' cost over the length.
    double scale = elementOf(conv).isF64() ? 2 : 1;
    for (Algorithm &transform : choice.algorithms)
      transform.picoseconds += scale * 70 * double(system->modes().hint());
    picoseconds = scale * (5500 + 430 * double(llvm::alignTo(system->modes().hint(), 16)) +
                           5.6e6 / std::exp2(likelyLog2Transform(conv.factors())));
  } else if (system->modes() > mostModesOnGpu || !mayUseTensorCores(conv, choice)) {
    return;
  }
  auto build = [=](OpSite site) mutable {
    site.location = raisedLocation(conv, DiagonalConvOp::getOperationName());
    auto [v, x, skip] = system->build(site);
    Term weights = asReal(v);
    return SmallVector<Term>{site.infer<DiagonalConvOp>(conv.getU(), weights, asReal(x), skip)};
  };
  choice.algorithms.push_back({"chunked", picoseconds, build});
}

struct StreamedSystem : Recurrent::ExternalModel<StreamedSystem, LongConvOp> {
  Axes timeAxes(Operation *op) const { return {rankOf(op->getOperand(0)) - 1, -1}; }
  bool canStream(Operation *op) const { return bool(DiagonalSystem::of(cast<LongConvOp>(op))); }
  StringRef streamableForm(Operation *) const {
    return "a causal diagonal SSM whose kernel is as long as its input";
  }

  /// With z = exp(x), the state is s = sum over earlier steps of u z^(steps since). Over T steps,
  ///   y[t] = long_conv(u, k)[t] + Re sum_n v z^(t + 1) s,
  ///   s' = z^T s + sum_t u[t] z^(T - 1 - t).
  /// The state is f64, like the modes, so that no error builds up however long the stream runs.
  std::pair<Term, Term> advance(Operation *op, ArrayRef<Term> operands,
                                function_ref<Term(ArrayRef<Extent>)> addState) const {
    DiagonalSystem system = *DiagonalSystem::of(cast<LongConvOp>(op));
    Term u = operands[0];
    OpSite site = u.site;
    int64_t time = u.rank() - 1, block = u.size(time);
    auto [v, x, skip] = system.build(site);
    Shape shape = resized(u.shape(), time, system.modes());
    Term state = addState(shape), weights = v.broadcast(shape);
    Term decayed = state * exp(x).broadcast(shape), next, y;
    if (block == 1) {
      next = decayed + u.to(state.element()).broadcast(shape);
      y = real(weights * next).sum({time}).reshape(u.shape());
      y = (y + skip.broadcast(u.shape()) * u.to(skip.element())).to(u.element());
    } else {
      Term rates = asReal(x.broadcast(shape)), k = vandermonde(v, asReal(x), block, u.element());
      k = k + select(equal(site.iota(k.shape(), time), 0),
                     skip.to(u.element()).broadcast(k.shape()), 0);
      y = site.make<LongConvOp>(u.shape(), u.element(), u, k);
      y = y + vandermonde(weights * decayed, rates, block, u.element());
      next = state * exp(x * x.likeRuntime(block)).broadcast(shape);
      next = next + project(u.flip(time), rates);
    }
    return {y, next};
  }
};

} // namespace

const Family modalFamily{.addRaisingPatterns =
                             [](RewritePatternSet &patterns) {
                               patterns.add(raiseSum<SumOp>).add(raiseSum<ContractOp>);
                             },
                         .offerAlgorithms = offerChunked,
                         .attachInterfaces = LongConvOp::attachInterface<StreamedSystem>};

} // namespace mlir::ssm
