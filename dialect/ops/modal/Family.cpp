// What this family adds to the passes. Besides its patterns, it gives a long_conv that is a
// diagonal SSM a chunked algorithm.

#include "dialect/core/Sampler.h"
#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/modal/DiagonalSystem.h"
#include "dialect/stream/Rule.h"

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

SmallVector<Term> sampleSystem(const Sampler &sampler, unsigned log2Size, Type element,
                               int64_t modes) {
  OpSite site = sampler.site;
  Term u = sampleSignal(sampler, log2Size, element);
  auto parts = [&] { return sampler.input({1, u.size(1), modes}, site.builder->getF64Type()); };
  Term v = stack({parts(), parts()}, 3), x = stack({-exp(parts() - 4), parts()}, 3);
  Term k = site.make<VandermondeOp>(resized(u.shape(), 0, 1), element, v, x);
  return {site.make<LongConvOp>(u.shape(), element, u, k)};
}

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
  int64_t modes = system->modes().hint();
  choice.sizeClass += " and a filter of " + std::to_string(modes) + " modes";
  choice.sample = [=, log2Size = likelyLog2Transform(conv.factors())](const Sampler &sampler) {
    return sampleSystem(sampler, log2Size, elementOf(op->getResult(0)), modes);
  };
}

} // namespace

const Family modalFamily{.addRaisingPatterns =
                             [](RewritePatternSet &patterns) {
                               patterns.add(raiseSum<SumOp>).add(raiseSum<ContractOp>);
                             },
                         .offerAlgorithms = offerChunked,
                         .attachInterfaces = streamLongFilters};

} // namespace mlir::ssm
