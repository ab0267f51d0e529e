// ATen's matrix products, as ssm.contract.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// Checks that two arguments fit their labels and the result, then contracts them.
Term product(const Node &n, StringRef first, ArrayRef<int64_t> aLabels, StringRef second,
             ArrayRef<int64_t> bLabels) {
  if (n.isEmpty(n.arg(first))) // A sum of no terms.
    return n.site.constant(n.result().shape, n.arithmetic(), 0);
  Term a = n.tensor(first), b = n.tensor(second);
  Shape shape = n.result().shape;
  Shape sizes = shape;
  sizes.push_back(a.rank() > 0 ? a.size(-1) : Extent(0));
  auto fits = [&](Term x, ArrayRef<int64_t> labels) {
    return llvm::equal(labels, x.shape(), [&](int64_t label, Extent size) {
      return label < int64_t(sizes.size()) && isEqual(sizes[label], size);
    });
  };
  n.require(aLabels.back() == int64_t(shape.size()) && fits(a, aLabels) && fits(b, bLabels) &&
                a.element() == b.element(),
            "operands of one dtype whose shapes match each other and the result");
  return contract(a, aLabels, b, bLabels, shape).to(n.arithmetic());
}

/// beta * self + alpha * product. A beta of zero ignores `self`, NaN included.
Term accumulate(const Node &n, Term product) {
  Term scaled = product * n.operand("alpha");
  return n.arg("beta").number() == 0.0 ? scaled : scaled + n.operand() * n.operand("beta");
}

} // namespace

void addProducts(Lowerings &table) {
  table["aten.dot"] = {LOWERING(product(n, "self", Axes{0}, "tensor", Axes{0}))};
  table["aten.mv"] = {LOWERING(product(n, "self", {0, 1}, "vec", 1))};
  table["aten.mm"] = {LOWERING(product(n, "self", {0, 2}, "mat2", {2, 1}))};
  table["aten.bmm"] = {LOWERING(product(n, "self", {0, 1, 3}, "mat2", {0, 3, 2}))};
  table["aten.addmv"] = {LOWERING(accumulate(n, product(n, "mat", {0, 1}, "vec", 1)))};
  table["aten.addmm"] = {LOWERING(accumulate(n, product(n, "mat1", {0, 2}, "mat2", {2, 1})))};
  table["aten.baddbmm"] = {
      LOWERING(accumulate(n, product(n, "batch1", {0, 1, 3}, "batch2", {0, 3, 2})))};
}

} // namespace mlir::ssm::importer
