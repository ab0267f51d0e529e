// What this family adds to the passes. Besides its patterns, it gives a long_conv that is a
// diagonal SSM a chunked algorithm and a streaming form.

#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/modal/DiagonalSystem.h"
#include "dialect/ops/modal/Raise.h"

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

void offerChunked(Operation *op, Choice &choice) {
  auto conv = dyn_cast<LongConvOp>(op);
  std::optional<DiagonalSystem> system = conv ? DiagonalSystem::of(conv) : std::nullopt;
  if (!system)
    return;
  choice.subject = "diagonal SSM of length " + std::to_string(shapeOf(conv).back());
  constexpr int64_t mostModesOnGpu = 32;
  double picoseconds = picosecondsPerSlot * (slotsPerTensorProduct * 11 * 64 + 3 * 32);
  if (choice.target == ssmc::Target::Cpu) {
    // These are fitted along with the transforms' costs. A transform must first form the filter.
    // The chunked form pads its modes to a vector, and spreads its tables' cost over the length.
    double scale = elementOf(conv).isF64() ? 2 : 1;
    for (Algorithm &transform : choice.algorithms)
      transform.picoseconds += scale * 70 * double(system->modes());
    picoseconds = scale * (5500 + 430 * double(llvm::alignTo(system->modes(), 16)) +
                           5.6e6 / std::exp2(log2Transform(conv.factors())));
  } else if (system->modes() > mostModesOnGpu || !mayUseTensorCores(conv, choice)) {
    return;
  }
  choice.algorithms.push_back({"chunked", picoseconds, [=](OpSite site) mutable {
                                 site.location =
                                     raisedLocation(conv, DiagonalConvOp::getOperationName());
                                 auto [v, x, skip] = system->build(site);
                                 Term weights = asReal(v);
                                 return SmallVector<Term>{site.infer<DiagonalConvOp>(
                                     conv.getU(), weights, asReal(x), skip)};
                               }});
}

struct StreamedSystem : Recurrent::ExternalModel<StreamedSystem, LongConvOp> {
  bool canStream(Operation *op) const { return bool(DiagonalSystem::of(cast<LongConvOp>(op))); }
  StringRef streamableForm(Operation *) const {
    return "a causal diagonal SSM whose kernel is as long as its input";
  }

  /// With z = exp(x), the state is s = sum over earlier steps of u z^(steps since). Over T steps,
  ///   y[t] = long_conv(u, k)[t] + Re sum_n v z^(t + 1) s,
  ///   s' = z^T s + sum_t u[t] z^(T - 1 - t).
  /// The state is f64, like the modes, so that no error builds up however long the stream runs.
  std::pair<Term, Term> advance(Operation *op, Term u,
                                function_ref<Term(ArrayRef<int64_t>)> addState) const {
    DiagonalSystem system = *DiagonalSystem::of(cast<LongConvOp>(op));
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
      next = state * exp(x * x.likeRuntime(double(block))).broadcast(shape);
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
