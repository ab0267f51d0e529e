// Backward's products do not exist yet when algorithms are chosen. So a choice is noted on the
// module, for a size class that a product shares with its two derivatives.

#include "dialect/ops/product/Choice.h"

#include "dialect/core/Sampler.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

constexpr StringLiteral withoutMmaAttribute = "ssm.without_mma_gemm";

/// So many sums are 256 tiles of 128 x 128, which is about what a large GPU works on at once.
constexpr int64_t fillsTheChip = 1 << 22;

struct SizeClass {
  explicit SizeClass(ContractOp op)
      : element(elementOf(op.getLhs())),
        isSmall(std::max({countOf(op.getLhs()).hint(), countOf(op.getRhs()).hint(),
                          countOf(op).hint()}) < fillsTheChip) {
    std::array<int64_t, 3> sides{1, 1, 1};
    for (auto [label, size] : llvm::enumerate(op.labelSizes())) {
      bool left = llvm::is_contained(op.labelsOf(0), label),
           right = llvm::is_contained(op.labelsOf(1), label);
      if (int64_t(label) >= rankOf(op))
        sides[2] *= size.hint();
      else if (left != right)
        sides[right] *= size.hint();
    }
    while (side < std::min<int64_t>(*llvm::min_element(sides), isSmall ? 1024 : 4096))
      side *= 4;
  }

  std::string name() const {
    return llvm::formatv("{0}product in {1} with a shortest side of about {2}",
                         isSmall ? "small " : "", dtypeName(element), side);
  }
  std::string attribute() const {
    return llvm::formatv("ssm.{0}products_{1}_{2}", isSmall ? "small_" : "", dtypeName(element),
                         side);
  }

  Type element;
  bool isSmall; ///< Whether neither the product nor its derivatives can fill the chip.
  /// The least of m, n and k, up to a power of four. An epilogue's share of the time falls with it.
  int64_t side = 256;
};

/// The GLU of sums that have `terms` terms each.
Term gluOf(Term sums, Type element, int64_t terms) {
  Term scaled = sums.to(element).widened() / std::sqrt(double(terms));
  Extent width = sums.size(1) / 2;
  return scaled.slice(1, 0, width) * sigmoid(scaled.slice(1, width, width));
}

/// A gated layer with a residual, whose forward and backward take all the operands' layouts.
SmallVector<Term> sampleLayer(const Sampler &sampler, const SizeClass &size) {
  int64_t width = sampler.isSmall ? 264 : size.side;
  int64_t rows = sampler.isSmall ? Sampler::smallLength
                 : size.isSmall  ? fillsTheChip / 4 / width
                                 : 4 * sampler.rows(width);
  Term x = sampler.input({rows, width}, size.element);
  Term w = sampler.input({2 * width, width}, size.element);
  Term sums = contract(x, {0, 2}, w, {1, 2}, {rows, 2 * width});
  return {(gluOf(sums, size.element, width) + x.widened()).to(size.element)};
}

/// A gated layer in a branch that is taken. Its sum has two levels, and blocks share it.
Term sampleInBranch(const Sampler &sampler, Type element) {
  constexpr int64_t rows = Sampler::smallLength, width = 72, outer = 4, depth = 264;
  Term x = sampler.input({outer, rows, depth}, element);
  Term w = sampler.input({outer, 2 * width, depth}, element);
  Term taken = branch(detach(x).pick(0, 0).pick(0, 0).pick(0, 0) < 100);
  Term sums = contract(onlyIf(taken, x), {2, 0, 3}, onlyIf(taken, w), {2, 1, 3}, {rows, 2 * width});
  return onlyIf(taken, gluOf(sums, element, outer * depth).to(element));
}

SmallVector<Term> buildNothing(OpSite) { return {}; }

void offerForSize(ContractOp op, Choice &choice) {
  SizeClass size(op);
  auto offer = [&](const char *name, ProductKernel kernel, bool isWorthTiming) {
    auto build = [=](OpSite site) {
      op->getParentOfType<ModuleOp>()->setAttr(size.attribute(),
                                               site.builder->getI64IntegerAttr(int64_t(kernel)));
      return SmallVector<Term>();
    };
    choice.algorithms.push_back({name, 0, build, /*needsTrial=*/true, isWorthTiming});
  };
  choice.plain = "library";
  choice.algorithms.push_back({choice.plain.str(), 0, buildNothing});
  offer("fused", ProductKernel::Mma, true);
  offer("fused-64x64", ProductKernel::SmallMma, size.isSmall);
  if (choice.target.isHopper) {
    offer("hopper", ProductKernel::Hopper, true);
    offer("hopper-128x256", ProductKernel::WideHopper, !size.isSmall);
  }
  choice.isCommon = true;
  choice.subject = "product";
  choice.sizeClass = size.name();
  choice.sample = [=](const Sampler &sampler) { return sampleLayer(sampler, size); };
}

/// The lowering also takes mma_gemm without any timing, where cuBLASLt does not suit. That depends
/// on branches and layouts which are not known yet, so the whole function has one choice.
void offerWhereLibraryIsUnsuited(func::FuncOp function, Choice &choice) {
  SetVector<Type> elements;
  function.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()) && isHalf(elementOf(operand)))
        elements.insert(elementOf(operand));
  });
  if (elements.empty())
    return;
  SmallVector<Type> sorted = elements.takeVector();
  llvm::sort(sorted, [](Type a, Type b) { return dtypeName(a) < dtypeName(b); });

  auto forbid = [function](OpSite site) {
    function->getParentOp()->setAttr(withoutMmaAttribute, site.builder->getUnitAttr());
    return SmallVector<Term>();
  };
  choice.plain = "unfused";
  choice.algorithms.push_back({.name = "fused", .build = buildNothing, .kernel = "mma_gemm"});
  choice.algorithms.push_back({choice.plain.str(), 0, forbid});
  choice.isCommon = true;
  choice.subject = "each product that cuBLASLt does not suit";
  choice.sizeClass = llvm::formatv("product in {0} that cuBLASLt does not suit",
                                   llvm::join(llvm::map_to_vector(sorted, dtypeName), " or "));
  choice.sample = [=](const Sampler &sampler) {
    return llvm::map_to_vector(sorted, [&](Type each) { return sampleInBranch(sampler, each); });
  };
}

} // namespace

void offerProductKernels(Operation *op, Choice &choice) {
  if (choice.target == ssmc::Target::Cpu || choice.target.needsPlainKernels())
    return;
  if (auto product = dyn_cast<ContractOp>(op); product && isHalf(elementOf(product.getLhs())))
    offerForSize(product, choice);
  else if (auto function = dyn_cast<func::FuncOp>(op))
    offerWhereLibraryIsUnsuited(function, choice);
}

ProductKernel chosenKernel(ContractOp op) {
  auto noted =
      op->getParentOfType<ModuleOp>()->getAttrOfType<IntegerAttr>(SizeClass(op).attribute());
  return noted ? ProductKernel(noted.getInt()) : ProductKernel::Library;
}

bool mayUseMma(ContractOp op) {
  return !op->getParentOfType<ModuleOp>()->hasAttr(withoutMmaAttribute);
}

} // namespace mlir::ssm
