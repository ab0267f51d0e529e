// ATen ops that read or write at indices held in tensors. Each checks its indices at run time.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

/// PyTorch lets a scalar stand for a vector of one element here.
Term atLeastVector(Term x) { return x.rank() == 0 ? x.reshape({1}) : x; }
Term flat(Term x) { return x.reshape(countOf(x)); }

/// An argument as i64 indices into `size` elements. With `wraps`, negative ones count from the end.
Term checkedIndex(const Node &n, const Json &reference, Extent size, bool wraps) {
  Term index = n.tensor(reference);
  n.require(index.element().isInteger() && !index.element().isInteger(1), "integer indices");
  index = index.to(n.site.builder->getI64Type());
  Term count = index.likeRuntime(size);
  if (wraps)
    index = select(index < 0, index + count, index);
  if (!StringRef(n.name).starts_with("aten._unsafe"))
    n.check((index >= 0) & (index < count),
            "an index of " + n.name.substr(n.name.find('.') + 1) + " is out of range" +
                (size.isSymbolic() ? "" : " for an axis of size " + std::to_string(size.hint())),
            CheckKind::Bounds);
  return index;
}

/// The argument `index`, of an op that works along `axis` of `x`.
Term indexAlong(const Node &n, Term x, int64_t axis, bool wraps = false) {
  return atLeastVector(checkedIndex(n, n.arg("index"), x.size(axis), wraps));
}

/// `x` cut to `shape` along every axis but `kept`.
Term cropped(const Node &n, Term x, ArrayRef<Extent> shape, int64_t kept = -1) {
  n.require(x.rank() == int64_t(shape.size()), "an index with the rank of its other tensors");
  for (int64_t axis : without(allAxes(x.rank()), kept))
    x = x.slice(axis, 0, shape[axis]);
  return x;
}

Results gatherAlong(const Node &n) {
  auto [x, axis] = n.along(n.tensor());
  Term index = indexAlong(n, x, axis);
  return gather(cropped(n, x, index.shape(), axis), index, axis);
}

Results embedding(const Node &n) {
  Term weight = n.tensorOfRank("weight", 2, 2);
  Term index = flat(checkedIndex(n, n.arg("indices"), weight.size(0), false));
  if (n.arg("sparse").flag() && !n.noGrad)
    n.refuse("with a sparse gradient", "construct the embedding with sparse=False");
  Term rows = gather(weight, index, 0);
  if (n.arg("scale_grad_by_freq").flag()) {
    Term counts = gather(scatter(index.like(1), index, 0, weight.size(0)), index, 0);
    rows = apply<GraftOp>(rows, rows / counts.to(rows.element()).arrange(0, rows.shape()));
  }
  if (double padding = n.real("padding_idx"); padding >= 0)
    rows = apply<GraftOp>(rows, select(equal(index, padding).arrange(0, rows.shape()), 0, rows));
  return rows;
}

/// NumPy's indexing by several tensors, as one vector of positions along one joined axis.
struct Advanced {
  Advanced(const Node &n, Term x) {
    Axes axes;
    SmallVector<Term> indices;
    for (std::vector<Json> given = n.arg("indices").items();
         auto [i, reference] : llvm::enumerate(given))
      if (!reference.isNull()) {
        axes.push_back(n.axis(int64_t(i), x.rank()));
        indices.push_back(checkedIndex(n, reference, x.size(axes.back()), true));
      }
    n.require(!axes.empty(), "an index");
    for (Term index : indices) {
      shape.insert(shape.begin(), std::max<int64_t>(index.rank() - int64_t(shape.size()), 0), 1);
      for (auto [size, own] : llvm::zip(llvm::reverse(shape), llvm::reverse(index.shape())))
        size = std::max(size, own);
    }
    for (auto [own, index] : llvm::zip_equal(axes, indices)) {
      Term next = n.broadcast(index, shape);
      positions = positions ? positions * next.likeRuntime(x.size(own)) + next : next;
    }
    positions = flat(positions);
    count = int64_t(axes.size());
    // Indexed axes stay where they are if they are neighbours, and otherwise come first.
    axis = axes.back() - axes.front() + 1 == count ? axes.front() : 0;
    order = replaced(without(allAxes(x.rank()), axes), axis, 0, axes);
  }

  Term joined(Term x) const { return x.permute(order).merge(axis, count); }
  Term parted(Term x, Term original) const {
    return x.reshape(original.permute(order).shape()).arrange(order, original.shape());
  }

  Term positions;
  Shape shape;
  Axes order;
  int64_t axis, count;
};

Results index(const Node &n) {
  Term x = n.tensor();
  Advanced at(n, x);
  return gather(at.joined(x), at.positions, at.axis);
}

Term put(Term base, Term positions, Term values, int64_t axis) {
  return base.site.infer<PutOp>(base, positions, values, axis);
}

/// Adds slices of `values` to `base` at `positions`. If they are few, it sums the slices that share
/// a position and writes only those, so that the rest of `base` is not touched.
Term accumulate(Term base, Term positions, Term values, int64_t axis) {
  Extent count = positions.size(0), size = base.size(axis);
  if (2 * count.hint() > size.hint())
    return base + scatter(values, positions, axis, size);
  Term last = lastRepeat(positions, size);
  return put(base, positions, gather(base, positions, axis) + scatter(values, last, axis, count),
             axis);
}

Results indexPut(const Node &n) {
  Term x = n.tensor();
  if (llvm::any_of(n.arg("indices").items(), [&](const Json &index) { return n.isEmpty(index); }))
    return x;
  Advanced at(n, x);
  Term base = at.joined(x), values = n.tensor("values").to(x.element());
  Shape shape = replaced(base.shape(), at.axis, 1, at.shape);
  while (values.rank() > int64_t(shape.size()) && values.size(0) == 1)
    values = values.pick(0, 0);
  values = n.broadcast(values, shape).merge(at.axis, int64_t(at.shape.size()));
  return at.parted(
      (n.arg("accumulate").flag() ? accumulate : put)(base, at.positions, values, at.axis), x);
}

/// The product of the terms that are scattered to each place. Nonzero terms are multiplied as a sum
/// of logarithms. One or two zeros are multiplied exactly, so that first and second derivatives are
/// right.
Term scatterProduct(const Node &n, Term terms, function_ref<Term(Term)> total) {
  if (!isa<FloatType>(terms.element()))
    n.refuse("as a product of this dtype", "convert the operands to float64");
  Term x = terms.to(n.site.builder->getF64Type()), zero = select(equal(x, 0), x, 0);
  Term zeros = total(equal(x, 0).to(x.element())), sum = total(zero);
  Term sign = 1 - 2 * apply<FmodOp>(total((x < 0).to(x.element())), zeros.like(2));
  Term vanishing = select(equal(zeros, 2), 0.5 * (sum * sum - total(zero * zero)), 0);
  return sign * exp(total(log(abs(nonzero(x))))) *
         select(equal(zeros, 0), 1, select(equal(zeros, 1), sum, vanishing));
}

/// Combines `values` into `x` at `index`, which has their shape. `x` takes part as further terms.
Term reduceInto(const Node &n, Term x, Term index, Term values, int64_t axis, StringRef how) {
  Extent size = x.size(axis);
  if (how == "add" || (how == "sum" && n.arg("include_self").flag()))
    return x + scatter(values, index, axis, size);
  Term own = x.site.iota(x.shape(), axis);
  if (!n.flag("include_self", true))
    own = select(lastOccurrence(index, axis, size) < 0, own, -1);
  index = concat({own, index}, axis);
  Term terms = concat({x, values}, axis);
  auto total = [&](Term each) { return scatter(each, index, axis, size); };
  if (how == "amax" || how == "amin")
    return scatter(terms, index, axis, size, how == "amax" ? Combine::Max : Combine::Min);
  if (how == "prod" || how == "multiply")
    return scatterProduct(n, terms, total);
  n.require(how == "sum" || how == "mean", "a known reduction");
  Term sum = total(terms);
  if (how == "sum")
    return sum;
  Term count = total(index.like(1)).to(x.element());
  return isInexact(x.element()) ? sum / count
                                : apply<QuotientOp>(select(sum < 0, sum - count + 1, sum), count);
}

/// Whether an in-place op writes so few elements that a put is cheaper than rewriting its whole
/// target.
bool writesFew(const Node &n, Term target, Term values) {
  constexpr int64_t elementsPerWrite = 256;
  return n.inPlace && countOf(values).hint() * elementsPerWrite <= countOf(target).hint();
}

/// As `reduceInto`, for a vector of positions, but it reads and writes only the slices at those
/// positions.
Term reduceFew(const Node &n, Term x, Term positions, Term values, int64_t axis, StringRef how) {
  Term last = lastRepeat(positions, x.size(axis)).arrange(axis, values.shape());
  return put(x, positions, reduceInto(n, gather(x, positions, axis), last, values, axis, how),
             axis);
}

/// The row-major place in `x` of each element that `index` names along `axis`.
Term placesOf(Term index, Term x, int64_t axis) {
  Term places = index.like(0);
  for (Strides strides = denseStrides(x.shape()); int64_t own : allAxes(x.rank()))
    places = places + (own == axis ? index : index.site.iota(index.shape(), own)) *
                          index.likeRuntime(strides[own]);
  return flat(places);
}

Results scatterAlong(const Node &n) {
  if (n.isEmpty(n.arg("index")))
    return n.tensor();
  auto [x, axis] = n.along(n.tensor());
  Term index = indexAlong(n, x, axis);
  Term values = n.has("src") ? cropped(n, atLeastVector(n.tensor("src")), index.shape())
                             : n.operand("value", x.element(), index.shape());
  n.require(index.rank() == x.rank(), "an index with the rank of its other tensors");
  bool overwrites = !n.has("reduce") && n.name == "aten.scatter";
  StringRef how = n.has("reduce") ? n.arg("reduce").text() : "add";
  Term padded = index, paddedValues = values;
  for (int64_t other : without(allAxes(index.rank()), axis)) {
    Extent missing = n.bounded(x.size(other) - index.size(other), 0);
    padded = padded.pad(other, 0, missing, -1);
    paddedValues = paddedValues.pad(other, 0, missing);
  }
  if (writesFew(n, x, values)) {
    Term places = placesOf(index, x, axis);
    return overwrites ? put(flat(x), places, flat(values), 0)
                      : reduceFew(n, flat(x), places, flat(values), 0, how);
  }
  return overwrites ? overwrite(x, paddedValues, padded, axis)
                    : reduceInto(n, x, padded, paddedValues, axis, how);
}

/// index_add, index_copy, index_fill and index_reduce.
Results writeSlices(const Node &n) {
  if (n.isEmpty(n.arg("index")))
    return n.tensor();
  auto [x, axis] = n.along(n.tensor());
  Term positions = flat(indexAlong(n, x, axis, /*wraps=*/n.has("value")));
  Shape shape = resized(x.shape(), axis, positions.size(0));
  Term values = n.operand(n.has("value") ? "value" : "source", x.element(), shape);
  if (n.has("alpha"))
    return accumulate(x, positions, values * n.operand("alpha", values.element(), shape), axis);
  if (n.has("reduce") && writesFew(n, x, values))
    return reduceFew(n, x, positions, values, axis, n.arg("reduce").text());
  if (n.has("reduce"))
    return reduceInto(n, x, positions.arrange(axis, shape), values, axis, n.arg("reduce").text());
  return put(x, positions, values, axis);
}

/// The coordinates of the first `size` elements that are not zero.
Results nonzeroStatic(const Node &n) {
  Term x = n.tensorOfRank("self", 1), set = flat(x.to(n.site.builder->getI1Type()));
  Term ranks = select(set, cumulativeSum(set.to(n.site.builder->getI64Type()), 0) - 1, -1);
  Term places = lastOccurrence(ranks, 0, n.bounded(n.arg("size").extent()));
  SmallVector<Term> coordinates;
  for (int64_t axis : allAxes(x.rank())) {
    Term before = apply<QuotientOp>(places, places.likeRuntime(denseStrides(x.shape())[axis]));
    Term size = places.likeRuntime(x.size(axis));
    coordinates.push_back(
        select(places < 0, n.real("fill_value"), before - apply<QuotientOp>(before, size) * size));
  }
  return stack(coordinates, 1);
}

} // namespace

void addIndexed(Lowerings &table) {
  table["aten.gather"] = {gatherAlong};
  table["aten.embedding"] = {embedding};
  table["aten.index"] = table["aten._unsafe_index"] = {index};
  table["aten.index_put"] = {indexPut};
  table["aten.nonzero_static"] = {nonzeroStatic};
  table["aten.index_select"] = {[](const Node &n) -> Results {
    auto [x, axis] = n.along(n.tensor());
    return gather(x, flat(indexAlong(n, x, axis)), axis);
  }};
  addAten(table, {"scatter", "scatter_add", "scatter_reduce"}, {scatterAlong});
  addAten(table, {"index_add", "index_copy", "index_fill", "index_reduce"}, {writeSlices});
}

} // namespace mlir::ssm::importer
