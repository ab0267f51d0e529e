#include "passes/functionalize/Selection.h"

#include "passes/functionalize/Roots.h"

#include <numeric>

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
    for (int64_t &stride : source.strides)
      stride *= 2;
    shape.push_back(2);
    source.strides.push_back(1);
  }

  int64_t runLength() const {
    int64_t run = 1;
    size_t outer = shape.size();
    while (outer > 0 && (shape[outer - 1] == 1 || source.strides[outer - 1] == run))
      run *= shape[--outer];
    for (size_t axis : llvm::seq(outer))
      run = std::gcd(run, source.strides[axis]);
    return std::gcd(run, source.offset);
  }

  /// From row-major indices of the view to those of its source.
  Term apply(Term index) const {
    Term place = index.likeRuntime(double(source.offset));
    for (auto [size, stride] : llvm::zip(llvm::reverse(shape), llvm::reverse(source.strides))) {
      if (size == 1)
        continue;
      Term divisor = index.likeRuntime(double(size));
      Term outer = ssm::apply<QuotientOp>(index, divisor);
      place = place + (index - outer * divisor) * index.likeRuntime(double(stride));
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

int64_t Selection::count() const {
  int64_t whole = countOf(view) * partsOf(view);
  if (!positions)
    return whole;
  return whole / shapeOf(view)[axis] * positions.size(positions.rank() == 1 ? 0 : axis);
}

std::optional<int64_t> Selection::runLength() const {
  std::optional<SmallVector<ViewMap>> maps = viewMapsOf(view);
  if (!maps)
    return std::nullopt;
  int64_t run = partsOf(view);
  if (!positions || positions.rank() == 1)
    run *= countOf(shapeOf(view).drop_front(positions ? axis + 1 : 0));
  for (const ViewMap &map : *maps)
    run = std::gcd(run, map.runLength());
  return run;
}

Term Selection::rows(int64_t length, OpSite site) const {
  Term numbers = site.iota(count() / length, 0);
  auto number = [&](int64_t value) { return numbers.likeRuntime(double(value)); };
  if (positions) {
    ArrayRef<int64_t> shape = shapeOf(view);
    int64_t outer = countOf(shape.take_front(axis));
    int64_t inner = countOf(shape.drop_front(axis + 1)) * partsOf(view) / length;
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
