// Rewrites a product so that it reads its operands where they lie in memory.

#include "dialect/ops/Canonical.h"
#include "dialect/ops/product/Choice.h"
#include "dialect/ops/product/OneHot.h"

namespace mlir::ssm {
namespace {

/// Replaces each label by the labels of the dimensions that were merged into it.
Value absorbMerge(ContractOp op, unsigned side, ReshapeOp merge, OpSite site) {
  SmallVector<Shape> factors =
      llvm::map_to_vector<4>(op.labelSizes(), [](Extent size) { return Shape{size}; });
  for (auto [label, sizes] : llvm::zip_equal(op.labelsOf(side), merge.factors()))
    factors[label] = sizes;
  Axes firsts{0}; // The first new label of each old one.
  for (const Shape &sizes : factors)
    firsts.push_back(firsts.back() + int64_t(sizes.size()));

  auto expand = [&](ArrayRef<int64_t> old) {
    Axes labels;
    Shape shape;
    for (int64_t label : old) {
      llvm::append_range(labels, llvm::seq(firsts[label], firsts[label + 1]));
      shape.append(factors[label]);
    }
    return std::pair(labels, shape);
  };
  auto [aLabels, aShape] = expand(op.getLhsLabels());
  auto [bLabels, bShape] = expand(op.getRhsLabels());
  Term a = site(op.getLhs()).reshape(aShape), b = site(op.getRhs()).reshape(bShape);
  return contract(a, aLabels, b, bLabels, expand(allAxes(rankOf(op))).second).reshape(shapeOf(op));
}

Value simplifyContract(ContractOp op, OpSite site) {
  for (unsigned side : {0U, 1U}) {
    Value x = op.getOperand(side);
    if (auto reshape = x.getDefiningOp<ReshapeOp>(); reshape && reshape.merges())
      return absorbMerge(op, side, reshape, site);
    // An arrange that only drops sizes of one is what `contract` itself builds.
    if (auto arranged = x.getDefiningOp<ArrangeOp>();
        arranged && (!arranged.keepsOrder() || llvm::is_contained(shapeOf(x), 1))) {
      std::array<Term, 2> terms{site(op.getLhs()), site(op.getRhs())};
      std::array<Axes, 2> labels{Axes(op.getLhsLabels()), Axes(op.getRhsLabels())};
      terms[side] = site(arranged.getSource());
      labels[side] = picked(op.labelsOf(side), arranged.getAxes());
      return contract(terms[0], labels[0], terms[1], labels[1], shapeOf(op));
    }
  }
  return {};
}

bool isFixedState(Embedded x) {
  while (x.as<DetachOp>())
    x = x.operand(0);
  auto argument = dyn_cast<BlockArgument>(x.value);
  if (!argument || !isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return false;
  Port port = argumentPort(argument);
  return port.kind == "buffer" && !port.requiresGrad;
}

/// x (memory / norms)^T  ->  (x memory^T) / norms, where `memory` is the model's state.
///
/// A product reads its operands from memory, so the first form would copy all of that state.
LogicalResult divideAfterProduct(ContractOp op, PatternRewriter &rewriter) {
  for (unsigned side : {0U, 1U}) {
    Embedded quotient(op.getOperand(side), op.labelsOf(side));
    if (!quotient.as<DivOp>() || elementOf(quotient.value) != elementOf(op) ||
        !isFixedState(quotient.operand(0)) ||
        llvm::any_of(quotient.operand(1).axes, [&](int64_t label) { return label >= rankOf(op); }))
      continue;
    OpSite site(rewriter, op.getLoc());
    Term product = contract(site(op.getOperand(1 - side)), op.labelsOf(1 - side),
                            site(quotient.as<DivOp>().getA()), quotient.axes, shapeOf(op));
    rewriter.replaceOp(
        op, product / quotient.operand(1).arranged(site, allAxes(rankOf(op)), shapeOf(op)));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no operand is state with its rows scaled");
}

} // namespace

const Family productFamily{
    .addCanonicalPatterns =
        [](RewritePatternSet &patterns) { addRules(patterns, simplifyContract); },
    .addRaisingPatterns =
        [](RewritePatternSet &patterns) {
          addOneHotPatterns(patterns);
          patterns.add(divideAfterProduct);
        },
    .offerAlgorithms = offerProductKernels};

} // namespace mlir::ssm
