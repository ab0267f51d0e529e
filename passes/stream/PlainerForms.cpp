#include "passes/stream/PlainerForms.h"

#include "dialect/ops/Canonical.h"
#include "dialect/ops/Match.h"
#include "dialect/ops/loop/Loop.h"
#include "passes/Simplify.h"
#include "passes/stream/KnownChecks.h"

#include <numeric>

namespace mlir::ssm {
namespace {

/// The comparison of elements with their extreme from which `index` is worked out. Where an element
/// is only compared with itself, to find a NaN, it is its own extreme.
EqualOp comparisonBehind(Value index) {
  llvm::SmallSetVector<Value, 16> seen;
  seen.insert(index);
  EqualOp found;
  for (size_t next = 0; next < seen.size(); ++next) {
    Operation *op = seen[next].getDefiningOp();
    if (auto equal = dyn_cast_if_present<EqualOp>(op)) {
      found = equal;
      if (equal.getA() != equal.getB())
        break;
    } else if (op) {
      seen.insert_range(op->getOperands());
    }
  }
  return found;
}

/// gather(x, where x equals its extreme)  ->  that extreme
///
/// Pooling and `cummax` are imported in the first form, so that one element gets the gradient.
LogicalResult takeExtremeItself(GatherOp op, PatternRewriter &rewriter) {
  StringRef name = Origin::of(op.getLoc()).opName();
  bool isExtreme = name.contains("max_pool") || name == "cummax" || name == "cummin";
  EqualOp found = isExtreme ? comparisonBehind(op.getIndex()) : EqualOp();
  if (!found)
    return rewriter.notifyMatchFailure(op, "not the values of a pooling or a running extreme");
  Term extreme = OpSite(rewriter, op.getLoc())(Embedded(found.getB()).value);
  if (countOf(extreme) != countOf(op))
    return rewriter.notifyMatchFailure(op, "not all of them");
  extreme = name == "cummin" ? -extreme : extreme;
  rewriter.replaceOp(op, extreme.reshape(shapeOf(op)).to(elementOf(op)));
  return success();
}

/// The first `count` elements of a vector that is a formula in its own positions.
std::optional<Elements> leadingElements(Value vector, int64_t count,
                                        DenseMap<Value, Elements> &known) {
  if (auto found = known.find(vector); found != known.end())
    return found->second;
  Operation *op = vector.getDefiningOp();
  if (std::optional<Scalar> number = constantOf(vector))
    return Elements(count, roundTo(elementOf(vector), *number));
  if (!isa_and_present<Pointwise, IotaOp>(op))
    return std::nullopt;
  SmallVector<Elements> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Elements> own = leadingElements(operand, count, known);
    if (!own)
      return std::nullopt;
    operands.push_back(std::move(*own));
  }
  OwningOpRef<Operation *> shorter = op->clone();
  shorter->getResult(0).setType(tensorType(Extent(count), elementOf(vector)));
  Elements result = cast<Computation>(*shorter).evaluate(
      llvm::map_to_vector(operands, [](const Elements &x) { return x.data(); }));
  for (Scalar &number : result)
    number = roundTo(elementOf(vector), number);
  return known[vector] = result;
}

/// From `begin` up to `end`, element i is floor((i * down + offset) / up). One of `down` and `up`
/// is one.
struct Line {
  int64_t begin, end, offset, down = 1, up = 1;
};

/// The line through the middle of `index`, if it covers at least half.
std::optional<Line> lineThrough(ArrayRef<int64_t> index) {
  auto size = int64_t(index.size());
  auto nextChange = [&](int64_t i) {
    do
      ++i;
    while (i < size && index[i] == index[i - 1]);
    return i;
  };
  int64_t first = nextChange(size / 2 - 1), second = nextChange(first);
  if (second >= size || index[second] <= index[first])
    return std::nullopt;
  Line line{first, first, 0, index[second] - index[first], second - first};
  line.offset = index[first] * line.up - first * line.down;
  auto fits = [&](int64_t i) {
    return i * line.down + line.offset >= 0 && index[i] == (i * line.down + line.offset) / line.up;
  };
  while (line.begin > 0 && fits(line.begin - 1))
    --line.begin;
  while (line.end < size && fits(line.end))
    ++line.end;
  if (std::min(line.down, line.up) > 1 || 2 * (line.end - line.begin) < size)
    return std::nullopt;
  return line;
}

/// gather(x, index)  ->  [gather(first steps of x), a slice or repeats of x, gather(x)]
///
/// PyTorch's reflecting and replicating pads, and its interpolations, are such gathers.
void gatherAsSlices(GatherOp op) {
  constexpr int64_t mostChecked = 1 << 16;
  int64_t axis = op.getAxis(), size = shapeOf(op)[axis], length = shapeOf(op.getSource())[axis];
  Embedded vector(op.getIndex());
  DenseMap<Value, Elements> known;
  std::optional<Elements> elements =
      vector.axes == Axes{axis} && size > 3
          ? leadingElements(vector.value, std::min(size, mostChecked), known)
          : std::nullopt;
  if (!elements)
    return;
  auto index = llvm::map_to_vector(*elements, [](Scalar x) { return int64_t(x.real()); });
  std::optional<Line> line = lineThrough(index);
  auto isOutside = [&](int64_t i) { return i < 0 || i >= length; };
  if (!line || llvm::any_of(index, isOutside))
    return;
  auto [begin, end, offset, down, up] = *line;
  if (end == mostChecked)
    end = std::min(size, llvm::divideCeilSigned(length * up - offset, down));

  IRRewriter rewriter(op);
  OpSite site(rewriter, op.getLoc());
  Term source = site(op.getSource()), whole = site(vector.value);
  SmallVector<Term> pieces;
  if (begin > 0) {
    // The formula may hold the length, which the start of a stream must not depend on.
    ArrayRef<int64_t> start = ArrayRef(index).take_front(begin);
    int64_t step = begin > 1 ? start[1] - start[0] : 0;
    Term places = site.iota(Extent(begin), 0);
    if (llvm::all_of(llvm::seq(begin), [&](int64_t i) { return start[i] == start[0] + i * step; }))
      places = places * places.likeRuntime(step) + places.likeRuntime(start[0]);
    else
      places = whole.slice(0, 0, begin);
    pieces.push_back(gather(source.slice(axis, 0, *llvm::max_element(start) + 1), places, axis));
  }
  Term repeated =
      up == 1 ? source
              : source.spread(axis + 1, replaced(source.shape(), axis + 1, 0, {up})).merge(axis, 2);
  pieces.push_back(repeated.slice(axis, begin * down + offset, end - begin, down));
  if (end < size)
    pieces.push_back(gather(source, whole.slice(0, end, size - end), axis));
  rewriter.replaceOp(op, concat(pieces, axis));
}

} // namespace

void exposeTime(func::FuncOp function) {
  function.walk([](ArgmaxOp op) { op.expand(); });
  eraseGradientPaths(function);
  dropKnownChecks(function);
  simplify(function, [](RewritePatternSet &patterns) {
    patterns.add(takeExtremeItself, /*benefit=*/2);
    addPatternsAfterDerivatives(patterns); // These give an embedding its time axis back.
  });
  function.walk(gatherAsSlices);
  simplify(function);
}

bool takeApart(Operation *op) {
  constexpr int64_t mostSteps = 1024;
  if (auto loop = dyn_cast_if_present<LoopOp>(op); loop && loop.length() <= mostSteps) {
    unroll(loop);
    return true;
  }
  auto composite = dyn_cast_if_present<Composite>(op);
  if (!composite)
    return false;
  IRRewriter builder(op);
  builder.replaceOp(op, llvm::to_vector_of<Value>(composite.decompose({builder, op->getLoc()})));
  return true;
}

} // namespace mlir::ssm
