// ATen's views whose elements follow strides of their own.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// Views `x`, whose layout is `from`, with the layout `onto`. Null unless each axis of `onto` takes
/// constant steps along the axes of `x`, and stays within each of them.
Term restrided(Term x, const Recorded &from, const Recorded &onto) {
  // Runs of memory, the slowest first; neighbours with no gap between them count as one.
  struct Run {
    int64_t size, stride, used = 0;
  };
  SmallVector<Run> runs;
  Axes order = allAxes(x.rank());
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return from.strides[a] > from.strides[b]; });
  for (int64_t axis : order) {
    int64_t size = from.shape[axis], stride = from.strides[axis];
    if (stride == 0 || size == 1)
      x = x.slice(axis, 0, 1);
    else if (!runs.empty() && runs.back().stride == size * stride)
      runs.back() = {runs.back().size * size, stride};
    else
      runs.push_back({size, stride});
  }

  bool fits = onto.offset >= from.offset;
  auto inElements = [&](int64_t distance, int64_t times) {
    int64_t elements = 0;
    for (Run &run : runs) {
      int64_t steps = times > 0 ? distance / run.stride : 0;
      distance -= steps * run.stride;
      run.used += steps * times;
      fits &= run.used < run.size;
      elements = fits ? elements * run.size + steps : 0;
    }
    fits &= distance == 0 || times == 0;
    return elements;
  };
  int64_t offset = fits ? inElements(onto.offset - from.offset, 1) : 0;
  Shape sizes{1};
  Strides strides{0};
  for (auto [size, stride] : llvm::zip_equal(onto.shape, onto.strides)) {
    sizes.push_back(size);
    strides.push_back(inElements(stride, size - 1));
  }
  if (!fits)
    return {};
  return x.permute(order)
      .reshape(countOf(x))
      .strided(0, sizes, strides, offset)
      .reshape(onto.shape);
}

/// The view may reach outside its operand, into a tensor that the operand is itself a view of.
Results asStrided(const Node &n) {
  Recorded onto = n.result();
  for (Value base = n.held(n.arg("self")); base;) {
    if (auto name = n.scope.names.find(base); name != n.scope.names.end()) {
      Recorded from = Recorded::parse(n.scope.values[name->second], base.getContext());
      Term x = n.noGrad ? detach(n.site(base)) : n.site(base);
      if (from.element == onto.element && from.storage == onto.storage)
        if (Term view = restrided(x, from, onto))
          return view;
    }
    Operation *op = base.getDefiningOp();
    base = isa_and_present<Reindexing, WatchOp>(op) ? op->getOperand(0) : Value();
  }
  n.refuse("outside the elements of its operand", "call it on the tensor that owns the memory");
}

Results unfold(const Node &n) {
  Term x = n.tensor();
  if (x.rank() == 0)
    return x.reshape(1);
  int64_t axis = n.axis("dimension", x.rank()), step = n.bounded(n.arg("step").integer());
  int64_t size = n.bounded(n.arg("size").integer()), room = n.bounded(x.size(axis) - size, 0);
  return x.strided(axis, {room / step + 1, size}, {step, 1}).moveAxis(axis + 1, x.rank());
}

Results diagonal(const Node &n) {
  Term x = n.tensor();
  int64_t rows = n.axis("dim1", x.rank()), columns = n.axis("dim2", x.rank());
  n.require(rows != columns && int64_t(n.result().shape.size()) == x.rank() - 1, "distinct axes");
  int64_t width = x.size(columns), offset = n.arg("offset").integer(), last = x.rank() - 2;
  n.require(offset > -x.size(rows) && offset < width, "a diagonal of its operand");
  Axes order = without(allAxes(x.rank()), {rows, columns});
  order.append({rows, columns});
  return x.permute(order).merge(last, 2).strided(last, n.result().shape.back(), width + 1,
                                                 offset < 0 ? -offset * width : offset);
}

} // namespace

void addStrided(Lowerings &table) {
  table["aten.as_strided"] = {asStrided, true};
  table["aten.unfold"] = {unfold, true};
  table["aten.diagonal"] = {diagonal, true};
}

} // namespace mlir::ssm::importer
