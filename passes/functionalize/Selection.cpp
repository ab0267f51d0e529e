#include "passes/functionalize/Selection.h"

#include "passes/functionalize/Roots.h"

namespace mlir::ssm {
namespace {

int64_t partsOf(Value tensor) { return isComplex(tensor) ? 2 : 1; }

/// A view that moves elements: its shape, and where each lies in the row-major order of its source.
struct ViewMap {
  Shape shape;
  Strided source;

  explicit ViewMap(Reindexing op)
      : shape(shapeOf(op->getResult(0))), source(rowMajor(op->getOperand(0), op.sourceIndex())) {
    if (!isComplex(op->getResult(0)))
      return;
    source.offset *= 2;
    for (Extent &stride : source.strides)
      stride *= 2;
    shape.push_back(2);
    source.strides.push_back(1);
  }

  Extent runLength() const {
    Extent run = 1;
    size_t outer = shape.size();
    while (outer > 0 && (shape[outer - 1] == 1 || source.strides[outer - 1] == run))
      run *= shape[--outer];
    for (size_t axis : llvm::seq(outer))
      run = commonFactorOf(run, source.strides[axis]);
    return commonFactorOf(run, source.offset);
  }

  /// From row-major indices of the view to those of its source.
  Term apply(Term index) const {
    Term place = index.likeRuntime(source.offset);
    for (auto [size, stride] : llvm::zip(llvm::reverse(shape), llvm::reverse(source.strides))) {
      if (size == 1)
        continue;
      Term divisor = index.likeRuntime(size);
      Term outer = ssm::apply<QuotientOp>(index, divisor);
      place = place + (index - outer * divisor) * index.likeRuntime(stride);
      index = outer;
    }
    return place;
  }
};

/// The moves from `view` to its root. Nothing if a view on the way changes the values.
std::optional<SmallVector<ViewMap>> viewMapsOf(Value view) {
  SmallVector<ViewMap> maps;
  for (Operation *op = view.getDefiningOp(); isAlias(op); op = op->getOperand(0).getDefiningOp()) {
    if (isa<ReshapeOp, AsRealOp, AsComplexOp, DetachOp, RebindOp, WatchOp>(op))
      continue;
    if (!isa<Reindexing>(op))
      return std::nullopt;
    maps.emplace_back(cast<Reindexing>(op));
  }
  return maps;
}

} // namespace

Extent Selection::count() const {
  Extent whole = countOf(view) * partsOf(view);
  if (!positions)
    return whole;
  return whole / shapeOf(view)[axis] * positions.size(positions.rank() == 1 ? 0 : axis);
}

std::optional<Extent> Selection::runLength() const {
  std::optional<SmallVector<ViewMap>> maps = viewMapsOf(view);
  if (!maps)
    return std::nullopt;
  Extent run = partsOf(view);
  if (!positions || positions.rank() == 1)
    run *= countOf(shapeOf(view).drop_front(positions ? axis + 1 : 0));
  for (const ViewMap &map : *maps)
    run = commonFactorOf(run, map.runLength());
  return run;
}

Term Selection::rows(Extent length, OpSite site) const {
  Term numbers = site.iota(count() / length, 0);
  auto number = [&](Extent value) { return numbers.likeRuntime(value); };
  if (positions) {
    ArrayRef<Extent> shape = shapeOf(view);
    Extent outer = countOf(shape.take_front(axis));
    Extent inner = countOf(shape.drop_front(axis + 1)) * partsOf(view) / length;
    Shape space{outer, countOf(numbers) / (outer * inner), inner};
    Term along = site(positions);
    if (along.rank() == 1)
      along = along.arrange(1, space);
    else // Both parts of a complex number have one position.
      along = along.reshape(countOf(along))
                  .arrange(0, {countOf(along), countOf(numbers) / countOf(along)});
    auto flat = [&](Term x) { return x.reshape(numbers.shape()); };
    numbers = (flat(site.iota(space, 0)) * number(shape[axis]) + flat(along)) * number(inner) +
              flat(site.iota(space, 2));
  }
  SmallVector<ViewMap> maps = viewMapsOf(view).value_or(SmallVector<ViewMap>());
  if (maps.empty())
    return numbers;
  Term starts = numbers * number(length);
  for (const ViewMap &map : maps)
    starts = map.apply(starts);
  return apply<QuotientOp>(starts, number(length));
}

} // namespace mlir::ssm
