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

/// Swaps `dim0` and `dim1`, or for aten.t the two axes of a matrix.
Results transpose(const Node &n) {
  Term x = n.tensor();
  Axes order = allAxes(x.rank());
  if (bool matrix = n.name == "aten.t"; x.rank() >= 2)
    std::swap(order[matrix ? 0 : n.axis("dim0", x.rank())],
              order[matrix ? 1 : n.axis("dim1", x.rank())]);
  return x.permute(order);
}

Results slice(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank()), step = n.bounded(n.arg("step").integer());
  Extent size = x.size(axis);
  auto bound = [&](StringRef key, Extent absent) {
    Extent at = n.has(key) ? n.arg(key).extent() : absent;
    if (std::abs(double(at.hint())) > 0x1p40 && !at.isSymbolic()) // It lies beyond any size.
      return at < 0 ? Extent(0) : size;
    return std::clamp<Extent>(at < 0 ? at + size : at, 0, size);
  };
  Extent start = bound("start", 0), stop = bound("end", size);
  return start < stop ? x.slice(axis, start, ceilDivide(stop - start, step), step) : Term();
}

/// Every kind of split: the recorded results say how long each piece is.
Results split(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank());
  Extent start = 0;
  Results pieces;
  for (size_t i : llvm::seq(n.json["results"].items().size())) {
    Shape shape = n.result(i).shape;
    n.require(int64_t(shape.size()) == x.rank(), "results of its operand's rank");
    pieces.push_back(shape[axis] > 0 ? x.slice(axis, start, shape[axis]) : Term());
    start += shape[axis];
  }
  n.require(isEqual(start, x.size(axis)), "pieces that add up to its operand");
  return pieces;
}

Results unbind(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank());
  n.require(int64_t(n.json["results"].items().size()) == int64_t(x.size(axis)),
            "a result for each index");
  Results pieces;
  for (int64_t index : llvm::seq<int64_t>(x.size(axis)))
    pieces.push_back(x.pick(axis, index));
  return pieces;
}

/// Views `x`, whose layout is `from`, with the layout `onto`. Null unless each axis of `onto` takes
/// constant steps along the axes of `x`, and stays within each of them.
Term restrided(Term x, const Recorded &from, const Recorded &onto) {
  // Runs of memory, the slowest first; neighbours with no gap between them count as one.
  struct Run {
    Extent size, stride, used = 0;
  };
  SmallVector<Run> runs;
  Axes order = allAxes(x.rank());
  llvm::stable_sort(
      order, [&](int64_t a, int64_t b) { return from.strides[a].hint() > from.strides[b].hint(); });
  for (int64_t axis : order) {
    Extent size = from.shape[axis], stride = from.strides[axis];
    if (stride == 0 || size == 1)
      x = x.slice(axis, 0, 1);
    else if (!runs.empty() && runs.back().stride == size * stride)
      runs.back() = {runs.back().size * size, stride};
    else
      runs.push_back({size, stride});
  }

  bool fits = onto.offset >= from.offset;
  auto inElements = [&](Extent distance, Extent times) {
    Extent elements = 0;
    for (Run &run : runs) {
      Extent steps = times > 0 ? distance / run.stride : Extent(0);
      distance -= steps * run.stride;
      run.used += steps * times;
      fits &= run.used < run.size;
      elements = fits ? elements * run.size + steps : Extent(0);
    }
    fits &= distance == 0 || times == 0;
    return elements;
  };
  Extent offset = fits ? inElements(onto.offset - from.offset, 1) : Extent(0);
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
      Recorded from = n.scope.recorded(name->second);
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
    return x.reshape({1});
  int64_t axis = n.axis("dimension", x.rank());
  Extent step = n.bounded(n.arg("step").extent());
  Extent size = n.bounded(n.arg("size").extent()), room = n.bounded(x.size(axis) - size, 0);
  return x.strided(axis, {room / step + 1, size}, {step, 1}).moveAxis(axis + 1, x.rank());
}

Results diagonal(const Node &n) {
  Term x = n.tensor();
  int64_t rows = n.axis("dim1", x.rank()), columns = n.axis("dim2", x.rank());
  n.require(rows != columns && int64_t(n.result().shape.size()) == x.rank() - 1, "distinct axes");
  Extent width = x.size(columns), offset = n.arg("offset").extent();
  int64_t last = x.rank() - 2;
  n.require(offset > -x.size(rows) && offset < width, "a diagonal of its operand");
  Axes order = without(allAxes(x.rank()), {rows, columns});
  order.append({rows, columns});
  return x.permute(order).merge(last, 2).strided(last, n.result().shape.back(), width + 1,
                                                 offset < 0 ? -offset * width : offset);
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
Term padAxes(const Node &n, StringRef key, function_ref<Term(Term, int64_t, Extent, Extent)> pad) {
  Term x = n.tensor();
  Shape amounts = n.arg(key).extents();
  n.require(amounts.size() % 2 == 0, "pairs of amounts");
  for (int64_t pair : llvm::seq(int64_t(amounts.size()) / 2)) {
    int64_t axis = n.axis(-1 - pair, x.rank());
    Extent before = n.bounded(amounts[2 * pair], -x.size(axis));
    Extent after = n.bounded(amounts[2 * pair + 1], -x.size(axis));
    n.bounded(x.size(axis) + before + after);
    x = pad(x, axis, before, after);
  }
  return x;
}

/// Pads with copies of the tensor's own elements: mirrored for a step of -1, the edge's for 0.
template <int Step>
Results padFromEdges(const Node &n) {
  return padAxes(n, "padding", [](Term x, int64_t axis, Extent before, Extent after) {
    auto border = [&](Extent edge, Extent first, Extent count) {
      return Step ? x.slice(axis, first, count, Step)
                  : x.slice(axis, edge, 1).broadcast(resized(x.shape(), axis, count));
    };
    SmallVector<Term> pieces{x};
    if (before > 0)
      pieces.insert(pieces.begin(), border(0, before, before));
    if (after > 0)
      pieces.push_back(border(x.size(axis) - 1, x.size(axis) - 2, after));
    return concat(pieces, axis).pad(axis, std::min<Extent>(before, 0), std::min<Extent>(after, 0));
  });
}

Results repeat(const Node &n) {
  Shape times = n.arg("repeats").extents();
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
  Shape shifts = n.arg("shifts").extents();
  Axes axes = n.arg("dims").integers();
  if (axes.empty()) {
    x = x.reshape(countOf(x));
    axes = {0};
  }
  n.require(shifts.size() == axes.size(), "a shift for each axis");
  for (auto [shift, given] : llvm::zip_equal(shifts, axes)) {
    int64_t axis = n.axis(given, x.rank());
    Extent size = x.size(axis), tail = shift % size;
    if (tail > 0)
      x = concat({x.slice(axis, size - tail, tail), x.slice(axis, 0, size - tail)}, axis);
  }
  return x;
}

} // namespace

void addViews(Lowerings &table) {
  auto view = [&](StringRef name, Results (*build)(const Node &)) { table[name] = {build, true}; };
  addAten(table, {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"},
          {reshaped, true});
  addAten(table, {"split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"},
          {split, true});
  view("aten.alias", same);
  view("aten.slice", slice);
  view("aten.unbind", unbind);
  view("aten.as_strided", asStrided);
  view("aten.unfold", unfold);
  view("aten.diagonal", diagonal);
  view("aten.detach", LOWERING(detach(n.tensor())));
  view("aten._conj", LOWERING(conj(n.tensor())));
  view("aten._neg_view", LOWERING(-n.tensor()));
  view("aten.expand", LOWERING(n.broadcast(n.tensor(), n.result().shape)));
  view("aten.view_as_real", LOWERING(asReal(n.tensor())));
  view("aten.view_as_complex", [](const Node &n) -> Results {
    Term x = n.tensorOfRank("self", 1);
    n.require(isa<FloatType>(x.element()), "floats");
    return asComplex(x);
  });
  view("aten.select", [](const Node &n) -> Results {
    Term x = n.tensor();
    int64_t axis = n.axis("dim", x.rank());
    Extent index = n.arg("index").extent(), size = x.size(axis);
    n.require(index >= -size && index < size, "an index within its axis");
    return x.pick(axis, index < 0 ? index + size : index);
  });
  view("aten.permute", [](const Node &n) -> Results {
    Term x = n.tensor();
    Axes order = n.axes("dims", x.rank());
    n.require(int64_t(order.size()) == x.rank(), "every axis once");
    return x.permute(order);
  });
  addAten(table, {"transpose", "t"}, {transpose, true});
  view("ssmc.data", LOWERING(n.site.infer<DetachOp>(n.tensor(), /*unversioned=*/true)));
  view("ssmc.set_data", [](const Node &n) -> Results {
    Term memory = n.held(n.arg("value"));
    return n.site.infer<RebindOp>(memory, n.held(n.arg("self")));
  });

  addAten(table, {"clone", "_to_copy"}, {same});
  table["aten.copy"] = {LOWERING(n.operand("src", n.result().element))};
  table["aten.cat"] = {LOWERING(join(n, false))};
  table["aten.stack"] = {LOWERING(join(n, true))};
  table["aten.repeat"] = {repeat};
  table["aten.roll"] = {roll};
  for (StringRef axes : {"1d", "2d", "3d"}) {
    table[("aten.reflection_pad" + axes).str()] = {padFromEdges<-1>};
    table[("aten.replication_pad" + axes).str()] = {padFromEdges<0>};
  }
  table["aten.constant_pad_nd"] = {[](const Node &n) -> Results {
    return padAxes(n, "pad", [&](Term x, int64_t axis, Extent before, Extent after) {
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
