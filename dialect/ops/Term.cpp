#include "dialect/core/Term.h"

#include "dialect/Ops.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {
namespace {

template <class Op>
Term binary(const Operand &a, const Operand &b) {
  return apply<Op>(a.beside(b), b.beside(a));
}

template <class Op>
Term reduce(Term x, ArrayRef<int64_t> axes) {
  Term result = x;
  if (Axes moving = nonUnitAxes(x.shape(), allAxes(x.rank()), axes); !moving.empty())
    result = x.site.infer<Op>(x.widened(), moving);
  return result.to(x.element()).reshape(without(x.shape(), axes));
}

} // namespace

Term OpSite::operator()(Value value) const { return {value, *this}; }

SmallVector<Term, 2> OpSite::operator()(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) { return (*this)(value); });
}

SmallVector<Term, 2> OpSite::operator()(ValueRange values, const IRMapping &mapping) const {
  return llvm::map_to_vector(values, [&](Value value) { return (*this)(mapping.lookup(value)); });
}

Term OpSite::constant(ArrayRef<Extent> shape, Type element, Scalar number, bool runtime) const {
  if (!isInexact(element) || isHalf(element))
    number = roundTo(element, number);
  bool imaginary = isa<ComplexType>(element) && number.imag() != 0;
  return make<ConstantOp>(shape, element, builder->getF64FloatAttr(number.real()),
                          imaginary ? builder->getF64FloatAttr(number.imag()) : FloatAttr(),
                          runtime ? builder->getUnitAttr() : UnitAttr());
}

Term OpSite::runtimeConstant(ArrayRef<Extent> shape, Type element, Real number) const {
  if (!number.isSymbolic())
    return constant(shape, element, number.stored(), /*runtime=*/true);
  // A formula cannot be rounded here, so a conversion does that.
  Type wide = element.isInteger(1) ? builder->getF64Type() : accumulatorType(partType(element));
  return make<ConstantOp>(shape, wide, number, FloatAttr(), /*runtime=*/true).to(element);
}

Term OpSite::iota(ArrayRef<Extent> shape, int64_t axis) const {
  return make<IotaOp>(shape[axis], builder->getI64Type()).arrange(axis, shape);
}

Term OpSite::remake(Operation *op, ValueRange operands, ArrayRef<Extent> shape,
                    Type element) const {
  Type type = tensorType(shape, element);
  Operation *made =
      builder->create(location, op->getName().getIdentifier(), operands, type, op->getAttrs());
  return (*this)(made->getResult(0));
}

Term OpSite::inferAndCreate(OperationState &state) const {
  auto inferTypes = [&](std::optional<Location> errors) {
    state.types.clear();
    return state.name.getInterface<InferTypeOpInterface>()->inferReturnTypes(
        state.getContext(), errors, state.operands,
        state.attributes.getDictionary(state.getContext()), state.getRawProperties(), {},
        state.types);
  };
  if (succeeded(inferTypes(std::nullopt)))
    return (*this)(builder->create(state)->getResult(0));
  std::string problem;
  ScopedDiagnosticHandler capture(state.getContext(),
                                  [&](Diagnostic &error) { problem = error.str(); });
  (void)inferTypes(state.location);
  throw std::invalid_argument(problem);
}

Term Term::to(Type target) const {
  if (target == element())
    return *this;
  bool toComplex = isa<ComplexType>(target);
  if (toComplex == isComplex(*this))
    return site.make<ConvertOp>(shape(), target, *this);
  if (toComplex) {
    Term part = to(partType(target));
    return complex(part, part.like(0));
  }
  return target.isInteger(1) ? ~equal(*this, 0) : real(*this).to(target);
}

Term Term::arrange(ArrayRef<int64_t> axes, ArrayRef<Extent> target) const {
  Axes normal(axes);
  bool same = target == shape();
  for (int64_t axis : allAxes(rank())) {
    if (size(axis) == 1)
      normal[axis] = -1;
    else
      same &= axes[axis] == axis;
  }
  return same ? *this : site.make<ArrangeOp>(target, element(), *this, normal);
}

Term Term::broadcast(ArrayRef<Extent> target) const {
  return arrange(ArrayRef(allAxes(target.size())).take_back(rank()), target);
}

Term Term::spread(ArrayRef<int64_t> axes, ArrayRef<Extent> target) const {
  return arrange(without(allAxes(target.size()), axes), target);
}

Term Term::permute(ArrayRef<int64_t> order) const {
  return arrange(positionsOf(order, allAxes(rank())), picked(shape(), order));
}

Term Term::moveAxis(int64_t from, int64_t to) const {
  return permute(replaced(without(allAxes(rank()), from), to, 0, from));
}

Term Term::reshape(ArrayRef<Extent> target) const {
  if (!isEqual(countOf(*this), countOf(target)))
    throw std::invalid_argument("a reshape changes the number of elements");
  Axes from = nonUnitAxes(shape()), onto = nonUnitAxes(target);
  if (!llvm::equal(from, onto, [&](int64_t a, int64_t b) { return size(a) == target[b]; }))
    return site.make<ReshapeOp>(target, element(), *this);
  Axes axes(rank(), -1);
  for (auto [a, b] : llvm::zip_equal(from, onto))
    axes[a] = b;
  return arrange(axes, target);
}

Term Term::slice(int64_t axis, Extent start, Extent count, int64_t step) const {
  if (count == 1)
    step = 1;
  if (count == size(axis) && step == 1)
    return *this;
  return site.make<SliceOp>(resized(shape(), axis, count), element(), *this, axis, start, step);
}

Term Term::pick(int64_t axis, Extent index) const {
  return slice(axis, index, 1).reshape(without(shape(), axis));
}

Term Term::strided(int64_t axis, ArrayRef<Extent> sizes, ArrayRef<Extent> strides,
                   Extent offset) const {
  return site.make<StridedOp>(replaced(shape(), axis, 1, sizes), element(), *this, axis, strides,
                              offset);
}

Term Term::merge(int64_t axis, int64_t count) const {
  return reshape(replaced(shape(), axis, count, countOf(shape().slice(axis, count))));
}

Term Term::split(int64_t axis, ArrayRef<Extent> sizes) const {
  return reshape(replaced(shape(), axis, 1, sizes));
}

Term Term::pad(int64_t axis, Extent before, Extent after, Scalar fill) const {
  if (before == 0 && after == 0)
    return *this;
  Extent total = size(axis) + before + after;
  Extent start = std::clamp<Extent>(before, 0, total);
  Extent stop = std::clamp<Extent>(before + size(axis), 0, total);
  auto filler = [&](Extent count) {
    return site.constant(resized(shape(), axis, count), element(), fill);
  };
  SmallVector<Term> pieces;
  if (start > 0)
    pieces.push_back(filler(start));
  if (stop > start)
    pieces.push_back(slice(axis, start - before, stop - start));
  if (stop < total)
    pieces.push_back(filler(total - stop));
  return concat(pieces, axis);
}

Term Term::sum(ArrayRef<int64_t> axes) const { return reduce<SumOp>(*this, axes); }
Term Term::max(ArrayRef<int64_t> axes) const { return reduce<MaxOp>(*this, axes); }
Term Term::min(ArrayRef<int64_t> axes) const { return reduce<MinOp>(*this, axes); }

Term operator+(Operand a, Operand b) { return binary<AddOp>(a, b); }
Term operator-(Operand a, Operand b) { return binary<SubOp>(a, b); }
Term operator*(Operand a, Operand b) { return binary<MulOp>(a, b); }
Term operator/(Operand a, Operand b) { return binary<DivOp>(a, b); }
Term operator<(Operand a, Operand b) { return binary<LessOp>(a, b); }
Term operator<=(Operand a, Operand b) { return binary<LessEqualOp>(a, b); }
Term operator&(Term a, Term b) { return apply<AndOp>(a, b); }
Term operator|(Term a, Term b) { return apply<OrOp>(a, b); }
Term operator-(Term a) { return apply<NegOp>(a); }
Term operator~(Term a) { return apply<XorOp>(a, a.like(-1)); }

Term equal(Operand a, Operand b) { return binary<EqualOp>(a, b); }
Term maximum(Operand a, Operand b) { return binary<MaximumOp>(a, b); }
Term minimum(Operand a, Operand b) { return binary<MinimumOp>(a, b); }
Term pow(Operand a, Operand b) { return binary<PowOp>(a, b); }
Term hypot(Term a, Term b) { return apply<HypotOp>(a, b); }
Term atan2(Term a, Term b) { return apply<Atan2Op>(a, b); }

Term select(Term condition, Operand a, Operand b) {
  Term first = a.beside(b);
  return first.site.infer<SelectOp>(condition, first, b.beside(a));
}

Term exp(Term a) { return apply<ExpOp>(a); }
Term expm1(Term a) { return apply<Expm1Op>(a); }
Term log(Term a) { return apply<LogOp>(a); }
Term log1p(Term a) { return apply<Log1pOp>(a); }
Term sqrt(Term a) { return apply<SqrtOp>(a); }
Term rsqrt(Term a) { return apply<RsqrtOp>(a); }
Term sin(Term a) { return apply<SinOp>(a); }
Term cos(Term a) { return apply<CosOp>(a); }
Term sinh(Term a) { return apply<SinhOp>(a); }
Term cosh(Term a) { return apply<CoshOp>(a); }
Term tanh(Term a) { return apply<TanhOp>(a); }
Term sigmoid(Term a) { return apply<SigmoidOp>(a); }
Term trunc(Term a) { return apply<TruncOp>(a); }
Term isNan(Term a) { return ~equal(a, a); }
Term abs(Term a) { return isComplex(a) ? hypot(real(a), imag(a)) : apply<AbsOp>(a); }
Term sign(Term a) { return (a > 0).to(a.element()) - (a < 0).to(a.element()); }
Term nonzero(Term a) { return select(equal(a, 0), 1, a); }
Term detach(Term a) { return apply<DetachOp>(a); }
Term gradMul(Term g, Term slope) { return apply<GradMulOp>(g, conj(slope)); }

Term real(Term a) { return isComplex(a) ? apply<RealOp>(a) : a; }
Term imag(Term a) { return isComplex(a) ? apply<ImagOp>(a) : a.like(0); }
Term conj(Term a) { return isComplex(a) ? apply<ConjOp>(a) : a; }

Term complex(Term re, Term im) { return apply<ComplexOp>(re, im); }
Term asReal(Term a) { return apply<AsRealOp>(a); }
Term asComplex(Term a) { return apply<AsComplexOp>(a); }

Term concat(ArrayRef<Term> pieces, int64_t axis) {
  if (pieces.size() == 1)
    return pieces[0];
  return pieces[0].site.infer<ConcatOp>(llvm::to_vector_of<Value>(pieces), axis);
}

Term stack(ArrayRef<Term> pieces, int64_t axis) {
  Shape shape = replaced(pieces.front().shape(), axis, 0, {1});
  return concat(llvm::map_to_vector<4>(pieces, [&](Term piece) { return piece.reshape(shape); }),
                axis);
}

SmallVector<Term> unstack(Term whole, int64_t axis) {
  return llvm::map_to_vector(llvm::seq<int64_t>(whole.size(axis)),
                             [&](int64_t index) { return whole.pick(axis, index); });
}

SmallVector<Term> sliceInPieces(Term x, int64_t axis, Extent start, Extent count, int64_t step) {
  auto whole = x.getDefiningOp<ConcatOp>();
  SmallVector<Term> parts;
  for (Value piece : whole &&whole.getAxis() == axis ? whole.getPieces() : ValueRange(x)) {
    Extent size = shapeOf(piece)[axis];
    Extent taken = std::clamp<Extent>(ceilDivide(size - start, step), 0, count);
    if (taken > 0)
      parts.push_back(x.site(piece).slice(axis, start, taken, step));
    start += taken * step - size;
    count -= taken;
  }
  return parts;
}

Term sumOfProducts(Term a, ArrayRef<int64_t> aLabels, Term b, ArrayRef<int64_t> bLabels,
                   ArrayRef<Extent> space, int64_t rank) {
  Term left = a.arrange(aLabels, space), terms = left * b.arrange(bLabels, space);
  return terms.sum(ArrayRef(allAxes(terms.rank())).drop_front(rank));
}

Term contract(Term a, ArrayRef<int64_t> aLabels, Term b, ArrayRef<int64_t> bLabels,
              ArrayRef<Extent> shape) {
  auto rank = int64_t(shape.size());
  Type element = accumulatorType(a.element());
  std::array<Term, 2> terms{a, b};
  std::array<Axes, 2> labels;
  for (auto [term, kept, given] : llvm::zip_equal(terms, labels, std::array{aLabels, bLabels})) {
    kept = picked(given, nonUnitAxes(term.shape()));
    term = term.reshape(picked(term.shape(), nonUnitAxes(term.shape())));
  }
  for (int side : {0, 1}) {
    Axes unshared = llvm::filter_to_vector(allAxes(terms[side].rank()), [&](int64_t i) {
      return labels[side][i] >= rank && !llvm::is_contained(labels[1 - side], labels[side][i]);
    });
    terms[side] = terms[side].sum(unshared);
    labels[side] = without(labels[side], unshared);
  }

  // Renumber the labels that are left from zero, keeping their order.
  std::map<int64_t, Extent> sizes;
  for (int side : {0, 1})
    for (auto [label, size] : llvm::zip_equal(labels[side], terms[side].shape()))
      sizes[label] = size;
  Axes used = llvm::to_vector(llvm::make_first_range(sizes));
  Shape space = llvm::to_vector(llvm::make_second_range(sizes));
  labels = {positionsOf(used, labels[0]), positionsOf(used, labels[1])};
  size_t free = llvm::count_if(used, [&](int64_t label) { return label < rank; });

  Term product;
  bool dots = labels[0].size() == used.size() && labels[1].size() == used.size();
  // A product that sums nothing, or uses no element twice, gains nothing from a kernel of its own.
  if (free == used.size() || dots || !isInexact(element)) {
    for (Term &term : terms)
      term = term.to(element);
    product = sumOfProducts(terms[0], labels[0], terms[1], labels[1], space, int64_t(free));
  } else {
    product = a.site.make<ContractOp>(ArrayRef(space).take_front(free), element, terms[0],
                                      labels[0], terms[1], labels[1]);
  }
  return product.arrange(ArrayRef(used).take_front(free), shape);
}

Term branch(Term holds, Term outer) {
  return apply<BranchOp>(outer ? outer : holds.like(1), holds);
}
Term onlyIf(Term taken, Term x, Operand fill) {
  return select(taken.broadcast(x.shape()), x, fill);
}

static ConstantOp constantBehind(Value value) {
  while (auto view = value.getDefiningOp<Reindexing>())
    value = view->getOperand(0);
  return value.getDefiningOp<ConstantOp>();
}

std::optional<Scalar> constantOf(Value value) {
  ConstantOp constant = constantBehind(value);
  if (!constant || constant.getValue().isSymbolic())
    return std::nullopt;
  return constant.number();
}

std::optional<Real> realConstantOf(Value value) {
  if (auto parts = value.getDefiningOp<ComplexOp>(); parts && isZero(parts.getB()))
    value = parts.getA();
  ConstantOp constant = constantBehind(value);
  if (!constant || constant.getImaginaryAttr())
    return std::nullopt;
  return constant.getValue();
}

} // namespace mlir::ssm
