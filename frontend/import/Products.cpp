// ATen's matrix products and short convolutions, as ssm.contract.

#include "frontend/import/Node.h"

namespace mlir::ssm {
namespace {

/// Checks that two arguments fit their labels and the result, then contracts them.
Term product(const Node &n, StringRef first, ArrayRef<int64_t> aLabels, StringRef second,
             ArrayRef<int64_t> bLabels) {
  Term a = n.tensor(first), b = n.tensor(second);
  Shape shape = n.result().shape;
  Shape sizes = shape;
  sizes.push_back(a.rank() > 0 ? a.size(-1) : 0);
  auto fits = [&](Term x, ArrayRef<int64_t> labels) {
    return llvm::equal(labels, x.shape(), [&](int64_t label, int64_t size) {
      return label < int64_t(sizes.size()) && sizes[label] == size;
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

/// A convolution over any number of spatial axes. With one input channel a group, it is a sum of
/// shifted products, which fuses with its neighbours. Otherwise the shifts are stacked, and
/// contracted with the weight.
Results convolution(const Node &n) {
  if (n.arg("transposed").flag())
    n.refuse("with transposed=True yet", "upsample, then use an ordinary convolution");
  Shape shape = n.result().shape;
  auto rank = int64_t(shape.size());
  n.require(rank >= 3, "a batch, channels and a spatial axis");
  Term x = n.tensorOfRank("input", rank, rank), weight = n.tensorOfRank("weight", rank, rank);
  int64_t groups = n.bounded(n.arg("groups").integer()), fanIn = weight.size(1);
  n.require(x.size(1) == groups * fanIn && weight.size(0) == shape[1] && shape[1] % groups == 0 &&
                x.size(0) == shape[0] && x.element() == weight.element(),
            "an input and a weight of one dtype, whose channels match the groups and the result");

  auto setting = [&](StringRef key, int64_t axis, int64_t lowest) {
    Shape values = n.arg(key).integers();
    n.require(values.size() == 1 || int64_t(values.size()) == rank - 2, "a " + key + " per axis");
    return n.bounded(values[values.size() == 1 ? 0 : axis - 2], lowest);
  };
  Shape spatial = without(allAxes(rank), {0, 1});
  for (int64_t axis : spatial)
    x = x.pad(axis, setting("padding", axis, 0), setting("padding", axis, 0));
  SmallVector<Term> shifts{x};
  for (int64_t axis : spatial) {
    int64_t dilation = setting("dilation", axis, 1), stride = setting("stride", axis, 1);
    SmallVector<Term> longer;
    for (Term shift : shifts)
      for (int64_t tap : llvm::seq(weight.size(axis)))
        longer.push_back(shift.slice(axis, tap * dilation, shape[axis], stride));
    shifts = longer;
  }

  // The result is [batch, group, output, spatial...]; the two labels after those are summed.
  auto taps = int64_t(shifts.size());
  auto grouped = [&](ArrayRef<int64_t> sizes) {
    Shape split = resized(sizes, 1, sizes[1] / groups);
    split.insert(split.begin() + 1, groups);
    return split;
  };
  for (Term &shift : shifts)
    shift = shift.reshape(grouped(shift.shape()));
  weight = weight.reshape({groups, shape[1] / groups, fanIn, taps});
  Shape labels = resized(allAxes(rank + 1), 2, rank + 1);
  Term y;
  if (fanIn == 1) {
    for (auto [tap, shift] : llvm::enumerate(shifts)) {
      Term term =
          contract(shift, labels, weight.pick(3, int64_t(tap)), {1, 2, rank + 1}, grouped(shape));
      y = y ? y + term : term;
    }
  } else {
    labels.insert(labels.begin() + 3, rank + 2);
    y = contract(stack(shifts, 3), labels, weight, {1, 2, rank + 1, rank + 2}, grouped(shape));
  }
  y = y.reshape(shape).to(n.arithmetic());
  return n.has("bias") ? y + n.operand("bias", y.element(), shape[1]).arrange(1, shape) : y;
}

} // namespace

void addProducts(Lowerings &table) {
  table["aten.dot"] = {
      [](const Node &n) -> Results { return product(n, "self", Shape{0}, "tensor", Shape{0}); }};
  table["aten.mv"] = {
      [](const Node &n) -> Results { return product(n, "self", {0, 1}, "vec", 1); }};
  table["aten.mm"] = {
      [](const Node &n) -> Results { return product(n, "self", {0, 2}, "mat2", {2, 1}); }};
  table["aten.bmm"] = {
      [](const Node &n) -> Results { return product(n, "self", {0, 1, 3}, "mat2", {0, 3, 2}); }};
  table["aten.addmv"] = {
      [](const Node &n) -> Results { return accumulate(n, product(n, "mat", {0, 1}, "vec", 1)); }};
  table["aten.addmm"] = {[](const Node &n) -> Results {
    return accumulate(n, product(n, "mat1", {0, 2}, "mat2", {2, 1}));
  }};
  table["aten.baddbmm"] = {[](const Node &n) -> Results {
    return accumulate(n, product(n, "batch1", {0, 1, 3}, "batch2", {0, 3, 2}));
  }};
  table["aten.convolution"] = {convolution};
}

} // namespace mlir::ssm
