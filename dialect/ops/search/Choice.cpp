// Which argmax becomes a search is decided only when ops are grouped, and rewrites may replace it
// before that. So the choice is noted on the module.

#include "dialect/ops/search/Choice.h"

#include "dialect/core/Sampler.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

constexpr StringLiteral withoutSearchAttribute = "ssm.without_search";

/// The nearest code to each query, with and without ties. The numbers are small integers, so any
/// right algorithm finds exactly the same scores, and some are tied. The results are one-hot, so
/// that a single wrong index fails the comparison.
SmallVector<Term> sampleSearch(const Sampler &sampler, Type element) {
  constexpr int64_t count = Sampler::smallLength, depth = 75;
  const Shape shape{count, 201};
  auto lines = [&](Extent size) { return trunc(detach(sampler.input({size, depth}, element))); };
  Term queries = lines(shape[0]), codes = lines(shape[1]);
  Term distances =
      (codes * codes).sum(1).broadcast(shape) - 2 * contract(queries, {0, 2}, codes, {1, 2}, shape);
  auto nearest = [&](bool unique) {
    Term index = argmax(distances, 1, /*smallest=*/true, unique);
    return equal(index.spread(1, shape), sampler.site.iota(shape, 1)).to(element);
  };
  return {nearest(false), nearest(true)};
}

} // namespace

void offerSearch(Operation *op, Choice &choice) {
  if (!isa<ArgmaxOp>(op) || choice.target == ssmc::Target::Cpu || choice.target.needsPlainKernels())
    return;
  Type element = elementOf(op->getOperand(0));
  if (!isa<FloatType>(element))
    return;
  auto forbid = [op](OpSite site) {
    op->getParentOfType<ModuleOp>()->setAttr(withoutSearchAttribute, site.builder->getUnitAttr());
    return SmallVector<Term>();
  };
  choice.plain = "reductions";
  choice.algorithms.push_back(
      {.name = "search", .build = [](OpSite) { return SmallVector<Term>(); }, .kernel = "search"});
  choice.algorithms.push_back({choice.plain.str(), 0, forbid});
  choice.isCommon = true;
  choice.subject = "argmax";
  choice.sizeClass = llvm::formatv("argmax of products in {0}", dtypeName(element));
  choice.sample = [=](const Sampler &sampler) { return sampleSearch(sampler, element); };
}

bool maySearch(Block &body) {
  return !body.getParentOp()->getParentOfType<ModuleOp>()->hasAttr(withoutSearchAttribute);
}

} // namespace mlir::ssm
