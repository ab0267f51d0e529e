// Backward's products do not exist yet when algorithms are chosen. So a choice is noted on the
// module, for a size class that a product shares with its two derivatives.

#include "dialect/ops/product/Choice.h"

#include "dialect/core/Sampler.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

/// The least of m, n and k, up to a power of four. An epilogue's share of the time falls with it.
int64_t shortestSide(ContractOp op) {
  std::array<int64_t, 3> sides{1, 1, 1};
  for (auto [label, size] : llvm::enumerate(op.labelSizes())) {
    bool left = llvm::is_contained(op.labelsOf(0), label),
         right = llvm::is_contained(op.labelsOf(1), label);
    if (int64_t(label) >= rankOf(op))
      sides[2] *= size.hint();
    else if (left != right)
      sides[right] *= size.hint();
  }
  int64_t side = 256;
  while (side < std::min<int64_t>(*llvm::min_element(sides), 4096))
    side *= 4;
  return side;
}

std::string attributeFor(ContractOp op) {
  return llvm::formatv("ssm.products_{0}_{1}", dtypeName(elementOf(op.getLhs())), shortestSide(op));
}

/// A gated layer with a residual, whose forward and backward take all the operands' layouts.
SmallVector<Term> sampleLayer(const Sampler &sampler, Type element, int64_t side) {
  int64_t width = sampler.isSmall ? 264 : side;
  int64_t rows = sampler.isSmall ? Sampler::smallLength : 4 * sampler.rows(side);
  Term x = sampler.input({rows, width}, element), w = sampler.input({2 * width, width}, element);
  Term sums = contract(x, {0, 2}, w, {1, 2}, {rows, 2 * width}).to(element).widened() /
              std::sqrt(double(width));
  Term gated = sums.slice(1, 0, width) * sigmoid(sums.slice(1, width, width));
  return {(gated + x.widened()).to(element)};
}

} // namespace

void offerProductKernels(Operation *any, Choice &choice) {
  auto op = dyn_cast<ContractOp>(any);
  if (!op || choice.target == ssmc::Target::Cpu || choice.target.needsPlainKernels() ||
      !isHalf(elementOf(op.getLhs())))
    return;
  auto offer = [&](StringRef name, ProductKernel kernel) {
    auto build = [=](OpSite site) {
      op->getParentOfType<ModuleOp>()->setAttr(attributeFor(op),
                                               site.builder->getI64IntegerAttr(int64_t(kernel)));
      return SmallVector<Term>();
    };
    choice.algorithms.push_back({name, 0, build, /*needsTrial=*/true});
  };
  choice.plain = "library";
  choice.algorithms.push_back({choice.plain, 0, [](OpSite) { return SmallVector<Term>(); }});
  offer("fused", ProductKernel::Mma);
  if (choice.target.isHopper)
    offer("hopper", ProductKernel::Hopper);

  Type element = elementOf(op.getLhs());
  int64_t side = shortestSide(op);
  choice.isCommon = true;
  choice.subject = "product";
  choice.sizeClass =
      llvm::formatv("product in {0} with a shortest side of about {1}", dtypeName(element), side);
  choice.sample = [=](const Sampler &sampler) { return sampleLayer(sampler, element, side); };
}

ProductKernel chosenKernel(ContractOp op) {
  auto noted = op->getParentOfType<ModuleOp>()->getAttrOfType<IntegerAttr>(attributeFor(op));
  return noted ? ProductKernel(noted.getInt()) : ProductKernel::Library;
}

} // namespace mlir::ssm
