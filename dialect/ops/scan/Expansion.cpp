#include "dialect/ops/scan/Expansion.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::ssm::expansion {
namespace {

/// These bound the work on expressions such as repeated squares, which double at each step.
constexpr int deepest = 12;
constexpr size_t mostTerms = 6;

Shape joined(ArrayRef<Extent> a, ArrayRef<Extent> b) {
  return llvm::map_to_vector(llvm::zip_equal(a, b), [](auto sizes) -> Extent {
    return std::max(std::get<0>(sizes), std::get<1>(sizes));
  });
}

Shape shapeOfProduct(const Product &product, int64_t rank) {
  Shape shape(rank, 1);
  for (const Factor &factor : product.factors)
    shape = joined(shape, factor.shape);
  return shape;
}

Sum negated(Sum sum) {
  for (Product &product : sum)
    product.negative = !product.negative;
  return sum;
}

Sum plus(Sum a, const Sum &b) {
  a.append(b);
  return a;
}

} // namespace

//===-- Views ---------------------------------------------------------------------------------===//

View View::arranging(ArrayRef<Extent> from, ArrayRef<int64_t> axes, ArrayRef<Extent> to) {
  View view{Shape(from), Shape(to), {}, false};
  for (auto [own, axis] : llvm::enumerate(axes))
    if (from[own] > 1)
      view.spans.emplace_back(Axes{int64_t(own)}, Axes{axis});
  return view;
}

std::optional<View> View::of(Operation *op) {
  if (auto arrange = dyn_cast_if_present<ArrangeOp>(op))
    return arranging(shapeOf(arrange.getSource()), arrange.getAxes(), shapeOf(arrange));
  auto reshape = dyn_cast_if_present<ReshapeOp>(op);
  if (!reshape)
    return std::nullopt;
  View view{Shape(shapeOf(reshape.getSource())), Shape(shapeOf(reshape)), {}, true};
  for (const ReshapeOp::Span &span : reshape.spans())
    view.spans.emplace_back(span.source, span.result);
  return view;
}

View View::inverse() const {
  View view{to, from, spans, reshapes};
  for (auto &[source, result] : view.spans)
    std::swap(source, result);
  return view;
}

Axes View::axes() const {
  Axes all(from.size(), -1);
  for (const auto &[source, result] : spans)
    all[source[0]] = result[0];
  return all;
}

Shape View::operator()(ArrayRef<Extent> compact) const {
  Shape shape(to.size(), 1);
  for (const auto &[source, result] : spans)
    if (countOf(picked(compact, source)) > 1)
      for (int64_t axis : result)
        shape[axis] = to[axis];
  return shape;
}

Term View::operator()(Term compact) const {
  Shape shape = (*this)(compact.shape());
  return reshapes ? compact.broadcast(inverse()(shape)).reshape(shape)
                  : compact.arrange(axes(), shape);
}

Path Path::within(ArrayRef<Extent> space) {
  return {{View::arranging(space, allAxes(int64_t(space.size())), space)}};
}

/// Arranges in a row become one, so that two spellings of a path are equal.
Path Path::after(const View &first) const {
  Path path = *this;
  if (View &next = path.views.front(); !first.reshapes && !next.reshapes)
    next = View::arranging(first.from, picked(next.axes(), first.axes()), next.to);
  else
    path.views.insert(path.views.begin(), first);
  return path;
}

Path Path::then(const Path &next) const {
  Path path = next;
  for (const View &view : llvm::reverse(views))
    path = path.after(view);
  return path;
}

Path Path::inverse() const {
  return {llvm::map_to_vector<0>(llvm::reverse(views), std::mem_fn(&View::inverse))};
}

//===-- Sums of products ----------------------------------------------------------------------===//

Sum times(const Sum &a, const Sum &b) {
  Sum sum;
  for (const Product &left : a)
    for (const Product &right : b) {
      sum.push_back({left.factors, left.negative != right.negative});
      sum.back().factors.append(right.factors);
    }
  return sum;
}

bool variesAlong(const Product &product, int64_t axis) {
  return llvm::any_of(product.factors, [&](const Factor &x) { return x.shape[axis] > 1; });
}

SmallVector<Outer, 0> groupByKey(const Sum &sum, int64_t key, int64_t rank) {
  SmallVector<Outer, 0> groups;
  for (const Product &term : sum) {
    Product keyed, rest{{}, term.negative};
    for (const Factor &factor : term.factors)
      (factor.shape[key] > 1 ? keyed : rest).factors.push_back(factor);
    auto *same = llvm::find_if(groups, [&](const Outer &group) {
      return std::ranges::is_permutation(group.keyed.factors, keyed.factors);
    });
    (same == groups.end() ? groups.emplace_back(Outer{keyed, {}}) : *same).rest.push_back(rest);
  }
  for (Outer &group : groups) {
    Shape shape = shapeOfProduct(group.keyed, rank);
    for (const Factor &factor : Product(group.rest[0]).factors) {
      auto hasIt = [&](const Product &x) { return llvm::is_contained(x.factors, factor); };
      if (joined(shape, factor.shape) != shape || !llvm::all_of(group.rest, hasIt))
        continue;
      group.keyed.factors.push_back(factor);
      // A mask goes on both sides, since either may hold a NaN where the product is masked.
      if (!factor.isMask())
        for (Product &product : group.rest)
          product.factors.erase(llvm::find(product.factors, factor));
    }
  }
  return groups;
}

Value unconverted(Value value) {
  while (isa_and_present<ConvertOp, CopyOp>(value.getDefiningOp()) &&
         isa<FloatType>(elementOf(value)) &&
         isa<FloatType>(elementOf(value.getDefiningOp()->getOperand(0))))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

//===-- Taking values apart -------------------------------------------------------------------===//

Shape Expander::compactShape(Value value) {
  if (auto known = shapes.find(value); known != shapes.end())
    return known->second;
  Operation *op = value.getDefiningOp();
  Shape shape(shapeOf(value));
  if (std::optional<View> view = View::of(op)) {
    shape = (*view)(compactShape(op->getOperand(0)));
  } else if (isa_and_present<Pointwise, ConstantOp>(op)) {
    shape.assign(shape.size(), 1);
    // The last operand is least often the head of a long chain, such as a residual stream.
    for (Value operand : llvm::reverse(op->getOperands()))
      if (countOf(shape) != countOf(value))
        shape = joined(shape, compactShape(operand));
  }
  return shapes[value] = shape;
}

Factor Expander::factor(Value value, const Path &path, Factor::Use use) {
  if (std::optional<View> view = View::of(value.getDefiningOp()))
    return factor(value.getDefiningOp()->getOperand(0), path.after(*view), use);
  return {value, path, use, path(compactShape(value)), {}};
}

Sum Expander::masked(Sum sum, Value condition, const Path &path, Factor::Use use) {
  for (Product &product : sum)
    product.factors.push_back(factor(condition, path, use));
  return sum;
}

Sum Expander::expand(Value value, const Path &path, int64_t key) {
  auto choice = value.getDefiningOp<SelectOp>(); // A reset to zero leaves one of two zeros.
  if (isZero(value) || (choice && isZero(choice.getB()) && isZero(choice.getC())))
    return {};
  llvm::SaveAndRestore deeper(depth, depth + !View::of(value.getDefiningOp()));
  std::optional<Sum> sum;
  if (value.getDefiningOp() && depth < deepest)
    sum = expandOp(value.getDefiningOp(), path, key);
  if (!sum || sum->size() > mostTerms)
    sum = Sum{{{factor(value, path)}}};
  if (isHalf(elementOf(value)))
    for (Product &product : *sum)
      for (Factor &factor : product.factors)
        factor.half = elementOf(value);
  return *sum;
}

std::optional<Sum> Expander::expandOp(Operation *op, const Path &path, int64_t key) {
  Value value = op->getResult(0);
  if (std::optional<View> view = View::of(op))
    return expand(op->getOperand(0), path.after(*view), key);
  if (!isa<Pointwise>(op))
    return std::nullopt;
  Shape shape = path(compactShape(value));
  bool isLarge = wanted.contains(value) || countOf(shape).hint() >= large;
  if (!isLarge && (key < 0 || shape[key] == 1))
    return std::nullopt;

  auto operand = [&](unsigned index) { return expand(op->getOperand(index), path, key); };
  if (unconverted(value) != value)
    return operand(0);
  if (isa<NegOp>(op))
    return negated(operand(0));
  if (isa<SelectOp>(op) && (isLarge || isZero(op->getOperand(1)) || isZero(op->getOperand(2))))
    return plus(masked(operand(1), op->getOperand(0), path, Factor::Where),
                masked(operand(2), op->getOperand(0), path, Factor::Unless));
  if (isLarge && isa<AddOp, SubOp>(op))
    return plus(operand(0), isa<SubOp>(op) ? negated(operand(1)) : operand(1));
  if (!isa<MulOp, DivOp>(op) ||
      (!isLarge && compactShape(op->getOperand(0)) == compactShape(op->getOperand(1))))
    return std::nullopt;
  return times(operand(0), isa<MulOp>(op) ? operand(1)
                                          : Sum{{{factor(op->getOperand(1), path, Factor::Over)}}});
}

std::optional<Exponential> Expander::asExponential(Value value, const Path &path, int64_t key) {
  Operation *op = unconverted(value).getDefiningOp();
  if (!op || depth >= deepest)
    return std::nullopt;
  if (std::optional<Scalar> number = constantOf(op->getResult(0)); number == 0.0 || number == 1.0)
    return Exponential{{}, Sum(number == 0.0)};
  if (std::optional<View> view = View::of(op))
    return asExponential(op->getOperand(0), path.after(*view), key);
  if (isa<ExpOp>(op))
    return Exponential{expand(op->getOperand(0), path, key), {}};
  if (isa<SigmoidOp>(op))
    return Exponential{{{{factor(op->getResult(0), path, Factor::TimesLog)}}}, {}};
  if (isa<ConvertOp>(op) && elementOf(op->getOperand(0)).isInteger(1))
    return Exponential{{}, masked(Sum(1), op->getOperand(0), path, Factor::Unless)};
  if (!isa<MulOp, SelectOp>(op))
    return std::nullopt;

  llvm::SaveAndRestore deeper(depth, depth + 1);
  Exponential all;
  for (auto [operand, use] :
       llvm::zip(op->getOperands().take_back(2), std::array{Factor::Where, Factor::Unless})) {
    std::optional<Exponential> part = asExponential(operand, path, key);
    if (!part)
      return std::nullopt;
    for (Sum Exponential::*sum : {&Exponential::terms, &Exponential::resets})
      (all.*sum).append(isa<MulOp>(op) ? *part.*sum
                                       : masked(*part.*sum, op->getOperand(0), path, use));
  }
  return all;
}

//===-- Building the small values -------------------------------------------------------------===//

Term combined(Term a, Term b, function_ref<Term(Term, Term)> combine) {
  Shape shape = joined(a.shape(), b.shape());
  return combine(a.broadcast(shape), b.broadcast(shape));
}

Term Expander::compacted(Term x, DenseMap<Value, Term> &made) {
  Shape shape = compactShape(x);
  Operation *op = x.getDefiningOp();
  if (countOf(shape) == countOf(x))
    return x;
  if (auto known = made.find(x); known != made.end())
    return known->second;
  if (std::optional<View> view = View::of(op))
    return (*view)(compacted(x.site(op->getOperand(0)), made));
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) -> Value {
    return compacted(x.site(operand), made).broadcast(shape);
  });
  Term small = OpSite(*x.site.builder, op->getLoc()).remake(op, operands, shape, x.element());
  return made[x] = x.site(small);
}

Term Expander::build(OpSite site, const Product &product, int64_t rank, Type element) {
  auto factors = product.factors;
  llvm::stable_sort(factors, [](const Factor &a, const Factor &b) {
    return std::pair(a.isMask(), countOf(a.shape).hint()) <
           std::pair(b.isMask(), countOf(b.shape).hint());
  });
  DenseMap<Value, Term> made;
  Term all = site.constant(Shape(rank, 1), element, product.negative ? -1 : 1);
  for (const Factor &factor : factors) {
    Term x = factor.path(compacted(site(factor.value), made));
    x = factor.isMask() ? x : x.to(element);
    all = combined(all, factor.use == Factor::TimesLog ? log(x) : x, [&](Term a, Term b) {
      if (factor.isMask())
        return factor.use == Factor::Where ? select(b, a, 0) : select(b, 0, a);
      return factor.use == Factor::Over ? a / b : a * b;
    });
  }
  return all;
}

Term Expander::build(OpSite site, const Sum &sum, int64_t rank, Type element) {
  Term all = site.constant(Shape(rank, 1), element, 0);
  for (const Product &product : sum)
    all = combined(all, build(site, product, rank, element), apply<AddOp, Term>);
  return all;
}

} // namespace mlir::ssm::expansion
