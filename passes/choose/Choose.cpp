// Gives each long convolution the algorithm with the least estimated cost. It runs before
// differentiate, because the chunked form has other derivatives and saves no filter.

#include "dialect/core/Port.h"
#include "dialect/ops/conv/Costs.h"
#include "dialect/ops/modal/DiagonalSystem.h"
#include "dialect/ops/recurrence/Chunkwise.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_CHOOSE
#include "SsmPasses.h.inc"

namespace {

std::string reasonFor(StringRef chosen, ArrayRef<Estimate> estimates, ssmc::Target target) {
  if (estimates.size() == 1)
    return "no other algorithm applies";
  std::string text = chosen == estimates[0].algorithm ? "" : "as asked; ";
  text += target == ssmc::Target::Cuda ? "counted" : "fitted";
  text += " cost in ps an element:";
  for (const Estimate &estimate : estimates)
    text += llvm::formatv(" {0} {1:F0},", estimate.algorithm, estimate.picoseconds);
  text.pop_back();
  return text;
}

/// cumsum(select(holds, 0, NaN))  ->  NaN from the first place where `holds` does not
///
/// A minimum runs on vectors, where a running sum goes one element at a time.
void replaceSumOfNans(CumulativeOp scan) {
  auto terms = scan.getSource().getDefiningOp<SelectOp>();
  if (!terms || scan.getCombine() != "Sum" || isComplex(scan) ||
      constantOf(terms.getB()) != Scalar(0) ||
      !std::isnan(constantOf(terms.getC()).value_or(0).real()))
    return;
  OpBuilder builder(scan);
  Term holds = OpSite(builder, scan.getLoc())(terms.getA());
  scan.replaceAllUsesWith(Value(nanAfterFailure(holds, int64_t(scan.getAxis()), elementOf(scan))));
}

struct Choose : impl::ChooseBase<Choose> {
  using ChooseBase::ChooseBase;

  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    getOperation().walk([&](LongConvOp conv) { choose(conv); });
    getOperation().walk(replaceSumOfNans);
    expandMlstms(getOperation(), target, chunkwise, plainKernels);
    simplify(getOperation());
  }

  void choose(LongConvOp conv) {
    std::optional<DiagonalSystem> system = DiagonalSystem::of(conv);
    auto autocast = getOperation()->getAttrOfType<StringAttr>(autocastAttribute);
    SmallVector<Estimate> estimates =
        estimatesFor({target, log2Transform(conv.factors()), system ? system->modes() : 0,
                      elementOf(conv).isF64(), autocast ? autocast.getValue() : "", plainKernels});
    StringRef chosen = estimates[0].algorithm;
    for (const Estimate &estimate : estimates)
      chosen = estimate.algorithm == preferred ? estimate.algorithm : chosen;
    emitRemark(conv.getLoc()) << raisedRemark << (system ? "diagonal SSM" : "general filter")
                              << " of length " << shapeOf(conv.getU()).back() << " runs as "
                              << chosen << " (" << reasonFor(chosen, estimates, target) << ")";

    conv.setTensorCores(chosen == tensorFftName);
    if (chosen != chunkedName)
      return;
    OpBuilder builder(conv);
    OpSite site(builder, raisedLocation(conv, DiagonalConvOp::getOperationName()));
    auto [v, x, skip] = system->build(site);
    Term weights = asReal(v);
    conv.replaceAllUsesWith(Value(site.make<DiagonalConvOp>(
        shapeOf(conv), elementOf(conv), conv.getU(), weights, asReal(x), skip)));
    conv.erase();
  }
};

} // namespace
} // namespace mlir::ssm
