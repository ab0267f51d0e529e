// ATen ops that alias or rearrange their operand.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

Results same(const Node &n) { return n.tensor(); }

Results reshaped(const Node &n) {
  if (n.has("dtype") && n.result().element != n.tensor().element())
    n.refuse("to another dtype yet", "use .to(dtype), torch.view_as_real or torch.view_as_complex");
  return n.reshape(n.tensor(), n.result().shape);
}

Term swapAxes(Term x, int64_t first, int64_t second) {
  Axes order = allAxes(x.rank());
  std::swap(order[first], order[second]);
  return x.permute(order);
}

Results slice(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank()), size = x.size(axis);
  int64_t step = n.bounded(n.arg("step").integer());
  auto bound = [&](StringRef key, int64_t absent) {
    int64_t at = n.has(key) ? n.arg(key).integer() : absent;
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  int64_t start = bound("start", 0), stop = bound("end", size);
  return start < stop ? x.slice(axis, start, llvm::divideCeilSigned(stop - start, step), step)
                      : Term();
}

/// Every kind of split: the recorded results say how long each piece is.
Results split(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank()), start = 0;
  Results pieces;
  for (size_t i : llvm::seq(n.json["results"].items().size())) {
    Shape shape = n.result(i).shape;
    n.require(int64_t(shape.size()) == x.rank(), "results of its operand's rank");
    pieces.push_back(shape[axis] > 0 ? x.slice(axis, start, shape[axis]) : Term());
    start += shape[axis];
  }
  n.require(start == x.size(axis), "pieces that add up to its operand");
  return pieces;
}

Results unbind(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank());
  n.require(int64_t(n.json["results"].items().size()) == x.size(axis), "a result for each index");
  Results pieces;
  for (int64_t index : llvm::seq(x.size(axis)))
    pieces.push_back(x.pick(axis, index));
  return pieces;
}

Results join(const Node &n, bool newAxis) {
  Recorded result = n.result();
  int64_t axis = n.axis("dim", int64_t(result.shape.size()));
  SmallVector<Term> pieces;
  for (const Json &reference : n.arg("tensors").items()) {
    if (n.isEmpty(reference))
      continue;
    Term piece = n.tensor(reference).to(result.element);
    n.require(piece.rank() + newAxis == int64_t(result.shape.size()), "pieces of one rank");
    pieces.push_back(newAxis ? n.reshape(piece, resized(result.shape, axis, 1)) : piece);
  }
  n.require(!pieces.empty(), "a piece with elements");
  return concat(pieces, axis);
}

/// Calls `pad(x, axis, before, after)` for each pair of a padding list, which starts at the last
/// axis.
Term padAxes(const Node &n, StringRef key,
             function_ref<Term(Term, int64_t, int64_t, int64_t)> pad) {
  Term x = n.tensor();
  SmallVector<int64_t> amounts = n.arg(key).integers();
  n.require(amounts.size() % 2 == 0, "pairs of amounts");
  for (int64_t pair : llvm::seq(int64_t(amounts.size()) / 2)) {
    int64_t axis = n.axis(-1 - pair, x.rank());
    int64_t before = n.bounded(amounts[2 * pair], -x.size(axis));
    int64_t after = n.bounded(amounts[2 * pair + 1], -x.size(axis));
    n.bounded(x.size(axis) + before + after);
    x = pad(x, axis, before, after);
  }
  return x;
}

/// Pads with copies of the tensor's own elements: mirrored for a step of -1, the edge's for 0.
template <int Step>
Results padFromEdges(const Node &n) {
  return padAxes(n, "padding", [](Term x, int64_t axis, int64_t before, int64_t after) {
    auto border = [&](int64_t edge, int64_t first, int64_t count) {
      return Step ? x.slice(axis, first, count, Step)
                  : x.slice(axis, edge, 1).broadcast(resized(x.shape(), axis, count));
    };
    SmallVector<Term> pieces{x};
    if (before > 0)
      pieces.insert(pieces.begin(), border(0, before, before));
    if (after > 0)
      pieces.push_back(border(x.size(axis) - 1, x.size(axis) - 2, after));
    return concat(pieces, axis)
        .pad(axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  });
}

Results repeat(const Node &n) {
  Shape times = n.arg("repeats").integers();
  Term x = n.tensorOfRank("self", 0, int64_t(times.size()));
  Shape sizes(times.size() - x.rank(), 1), tiled;
  Axes axes;
  llvm::append_range(sizes, x.shape());
  for (auto [count, size] : llvm::zip_equal(times, sizes)) {
    axes.push_back(int64_t(tiled.size()) + 1);
    tiled.append({n.bounded(count), size});
  }
  return x.arrange(ArrayRef(axes).take_back(x.rank()), tiled);
}

Results roll(const Node &n) {
  Term x = n.tensor();
  SmallVector<int64_t> shifts = n.arg("shifts").integers();
  Axes axes = n.arg("dims").integers();
  if (axes.empty()) {
    x = x.reshape(countOf(x));
    axes = {0};
  }
  n.require(shifts.size() == axes.size(), "a shift for each axis");
  for (auto [shift, given] : llvm::zip_equal(shifts, axes)) {
    int64_t axis = n.axis(given, x.rank()), size = x.size(axis), tail = llvm::mod(shift, size);
    if (tail > 0)
      x = concat({x.slice(axis, size - tail, tail), x.slice(axis, 0, size - tail)}, axis);
  }
  return x;
}

} // namespace

void addViews(Lowerings &table) {
  auto view = [&](StringRef name, Results (*build)(const Node &)) { table[name] = {build, true}; };
  for (StringRef name : {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"})
    view(("aten." + name).str(), reshaped);
  for (StringRef name : {"split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"})
    view(("aten." + name).str(), split);
  view("aten.alias", same);
  view("aten.slice", slice);
  view("aten.unbind", unbind);
  view("aten.detach", [](const Node &n) -> Results { return detach(n.tensor()); });
  view("aten._conj", [](const Node &n) -> Results { return conj(n.tensor()); });
  view("aten._neg_view", [](const Node &n) -> Results { return -n.tensor(); });
  view("aten.expand",
       [](const Node &n) -> Results { return n.broadcast(n.tensor(), n.result().shape); });
  view("aten.view_as_real", [](const Node &n) -> Results { return asReal(n.tensor()); });
  view("aten.view_as_complex", [](const Node &n) -> Results {
    Term x = n.tensorOfRank("self", 1);
    n.require(isa<FloatType>(x.element()), "floats");
    return asComplex(x);
  });
  view("aten.select", [](const Node &n) -> Results {
    Term x = n.tensor();
    int64_t axis = n.axis("dim", x.rank());
    return x.pick(axis, n.axis("index", x.size(axis)));
  });
  view("aten.permute", [](const Node &n) -> Results {
    Term x = n.tensor();
    Axes order = n.axes("dims", x.rank());
    n.require(int64_t(order.size()) == x.rank(), "every axis once");
    return x.permute(order);
  });
  view("aten.transpose", [](const Node &n) -> Results {
    Term x = n.tensor();
    return x.rank() < 2 ? x : swapAxes(x, n.axis("dim0", x.rank()), n.axis("dim1", x.rank()));
  });
  view("aten.t", [](const Node &n) -> Results {
    Term x = n.tensor();
    return x.rank() < 2 ? x : swapAxes(x, 0, 1);
  });
  view("ssmc.data", [](const Node &n) -> Results {
    Term x = n.tensor();
    return n.site.infer<DetachOp>(x, /*unversioned=*/true);
  });
  view("ssmc.set_data", [](const Node &n) -> Results {
    Term memory = n.held(n.arg("value"));
    return n.site.infer<RebindOp>(memory, n.held(n.arg("self")));
  });

  for (StringRef name : {"clone", "_to_copy"})
    table[("aten." + name).str()] = {same};
  table["aten.copy"] = {
      [](const Node &n) -> Results { return n.operand("src", n.result().element); }};
  table["aten.cat"] = {[](const Node &n) { return join(n, false); }};
  table["aten.stack"] = {[](const Node &n) { return join(n, true); }};
  table["aten.repeat"] = {repeat};
  table["aten.roll"] = {roll};
  for (StringRef axes : {"1d", "2d", "3d"}) {
    table[("aten.reflection_pad" + axes).str()] = {padFromEdges<-1>};
    table[("aten.replication_pad" + axes).str()] = {padFromEdges<0>};
  }
  table["aten.constant_pad_nd"] = {[](const Node &n) -> Results {
    return padAxes(n, "pad", [&](Term x, int64_t axis, int64_t before, int64_t after) {
      return x.pad(axis, before, after, n.arg("value").number());
    });
  }};
  table["aten.flip"] = {[](const Node &n) -> Results {
    Term x = n.tensor();
    for (int64_t axis : n.axes("dims", x.rank()))
      x = x.flip(axis);
    return x;
  }};
}

} // namespace mlir::ssm::importer
