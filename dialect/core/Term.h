// Builds IR from arithmetic notation, so that a derivative or a decomposition reads as its formula.
#pragma once

#include "dialect/core/Types.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

#include "SsmEnums.h.inc"

namespace mlir::ssm {

class Term;

/// The place at which new ops are inserted, and the source location that they get.
class OpSite {
public:
  OpSite() = default;
  OpSite(OpBuilder &builder, Location location) : builder(&builder), location(location) {}

  Term operator()(Value value) const;
  SmallVector<Term, 2> operator()(ValueRange values) const;
  /// The values that `mapping` gives for these.
  SmallVector<Term, 2> operator()(ValueRange values, const IRMapping &mapping) const;
  Term constant(ArrayRef<Extent> shape, Type element, Scalar number, bool runtime = false) const;
  /// A constant that depends on the shapes. Kernels take it as an argument, so new shapes reuse
  /// them.
  Term runtimeConstant(ArrayRef<Extent> shape, Type element, Real number) const;
  /// An i64 tensor that holds each element's index along `axis`.
  Term iota(ArrayRef<Extent> shape, int64_t axis) const;

  /// Builds an op that infers its result's type. Throws std::invalid_argument if it cannot, which
  /// the importer reports to the user.
  template <class Op, class... Arguments>
  Term infer(Arguments &&...arguments) const;
  /// Builds an op whose operands and attributes leave its result's type open.
  template <class Op, class... Arguments>
  Term make(ArrayRef<Extent> shape, Type element, Arguments &&...arguments) const;
  /// Builds an op with the name and attributes of `op`, but with other operands and result type.
  Term remake(Operation *op, ValueRange operands, ArrayRef<Extent> shape, Type element) const;

  OpBuilder *builder = nullptr;
  LocationAttr location;

private:
  Term inferAndCreate(OperationState &state) const;
};

/// A value, with the site at which ops on it are built. Methods that would change nothing build
/// nothing.
class Term : public Value {
public:
  Term() = default;
  Term(Value value, OpSite site) : Value(value), site(site) {}

  ArrayRef<Extent> shape() const { return shapeOf(*this); }
  int64_t rank() const { return rankOf(*this); }
  /// A negative axis counts from the end.
  Extent size(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }
  Type element() const { return elementOf(*this); }

  /// A constant of this term's type.
  Term like(Scalar number) const { return site.constant(shape(), element(), number); }
  Term likeRuntime(Real number) const { return site.runtimeConstant(shape(), element(), number); }

  /// Converts between any two element types. Complex to real keeps the real part.
  Term to(Type target) const;
  Term widened() const { return to(accumulatorType(element())); }

  Term arrange(ArrayRef<int64_t> axes, ArrayRef<Extent> shape) const;
  /// Broadcasts as NumPy does, aligning the last dimensions.
  Term broadcast(ArrayRef<Extent> shape) const;
  /// Undoes a reduction's dropping of `axes` from `shape`, by repeating along them.
  Term spread(ArrayRef<int64_t> axes, ArrayRef<Extent> shape) const;
  /// Dimension `i` of the result is dimension `order[i]` of this term.
  Term permute(ArrayRef<int64_t> order) const;
  Term moveAxis(int64_t from, int64_t to) const;
  Term reshape(ArrayRef<Extent> shape) const;
  Term slice(int64_t axis, Extent start, Extent count, int64_t step = 1) const;
  /// One index along an axis, which is dropped.
  Term pick(int64_t axis, Extent index) const;
  Term flip(int64_t axis) const { return slice(axis, size(axis) - 1, size(axis), -1); }
  /// As `ssm.strided`.
  Term strided(int64_t axis, ArrayRef<Extent> sizes, ArrayRef<Extent> strides,
               Extent offset = 0) const;
  /// Joins `count` dimensions, from `axis` on, into one.
  Term merge(int64_t axis, int64_t count) const;
  /// Splits a dimension into several.
  Term split(int64_t axis, ArrayRef<Extent> sizes) const;
  /// A negative amount crops.
  Term pad(int64_t axis, Extent before, Extent after, Scalar fill = 0) const;

  /// These accumulate in `accumulatorType`, and convert back.
  Term sum(ArrayRef<int64_t> axes) const;
  Term max(ArrayRef<int64_t> axes) const;
  Term min(ArrayRef<int64_t> axes) const;

  OpSite site;
};

template <class Op, class... Arguments>
Term OpSite::make(ArrayRef<Extent> shape, Type element, Arguments &&...arguments) const {
  return {Op::create(*builder, location, tensorType(shape, element),
                     std::forward<Arguments>(arguments)...),
          *this};
}

template <class Op, class... Arguments>
Term OpSite::infer(Arguments &&...arguments) const {
  OperationState state(location, Op::getOperationName());
  Op::build(*builder, state, Type(), std::forward<Arguments>(arguments)...);
  return inferAndCreate(state);
}

/// A term, or a number that takes its type from the term beside it.
class Operand {
public:
  Operand(Term term) : term(term) {}
  Operand(double number) : number(number) {}
  Term beside(const Operand &other) const { return term ? term : other.term.like(number); }

private:
  Term term;
  double number = 0;
};

Term operator+(Operand a, Operand b);
Term operator-(Operand a, Operand b);
Term operator*(Operand a, Operand b);
Term operator/(Operand a, Operand b);
Term operator<(Operand a, Operand b);
Term operator<=(Operand a, Operand b);
inline Term operator>(Operand a, Operand b) { return b < a; }
inline Term operator>=(Operand a, Operand b) { return b <= a; }
Term operator&(Term a, Term b);
Term operator|(Term a, Term b);
Term operator-(Term a);
Term operator~(Term a);

Term equal(Operand a, Operand b);
Term select(Term condition, Operand a, Operand b);
Term maximum(Operand a, Operand b);
Term minimum(Operand a, Operand b);
Term pow(Operand a, Operand b);
Term hypot(Term a, Term b);
Term atan2(Term a, Term b);

/// Builds any op that has no attributes and infers its type.
template <class Op, class... Rest>
Term apply(Term a, Rest... rest) {
  return a.site.infer<Op>(Value(a), Value(rest)...);
}

Term exp(Term a);
Term expm1(Term a);
Term log(Term a);
Term log1p(Term a);
Term sqrt(Term a);
Term rsqrt(Term a);
Term sin(Term a);
Term cos(Term a);
Term sinh(Term a);
Term cosh(Term a);
Term tanh(Term a);
Term sigmoid(Term a);
Term trunc(Term a);
Term isNan(Term a);
Term abs(Term a);
Term sign(Term a);
/// Replaces zeros by ones. That makes a safe divisor where the dividend is zero too.
Term nonzero(Term a);
Term detach(Term a);

/// The condition of a branch, nested in the branch `outer` unless that is null. Both are scalars.
Term branch(Term holds, Term outer = {});
/// `x` where the scalar `taken` holds, and otherwise `fill`.
Term onlyIf(Term taken, Term x, Operand fill = 0);

/// g * conj(slope): the cotangent of the argument of a holomorphic function with derivative
/// `slope`.
Term gradMul(Term g, Term slope);

/// These three accept real terms too.
Term real(Term a);
Term imag(Term a);
Term conj(Term a);
Term complex(Term re, Term im);
Term asReal(Term a);
Term asComplex(Term a);

Term concat(ArrayRef<Term> pieces, int64_t axis);
Term stack(ArrayRef<Term> pieces, int64_t axis);
SmallVector<Term> unstack(Term whole, int64_t axis);
/// A slice with a positive step. If `x` is a concat along `axis`, it is slices of that op's pieces.
SmallVector<Term> sliceInPieces(Term x, int64_t axis, Extent start, Extent count, int64_t step = 1);

/// As the ops of ops/index/Ops.td, on any element type. An index of rank one lies along the axis,
/// and serves every line.
Term gather(Term source, Term index, int64_t axis);
Term scatter(Term source, Term index, int64_t axis, Extent size, Combine combine = Combine::Sum);
Term cumulativeSum(Term source, int64_t axis);
Term cumulativeProduct(Term source, int64_t axis);
Term runningMaximum(Term source, int64_t axis);
/// The running sum of `x`, which starts again after each place at which `flags` is true.
Term sumSinceFlag(Term x, Term flags, int64_t axis);
/// Zero up to the first place along `axis` at which `holds` is false, and NaN from there on.
Term nanAfterFailure(Term holds, int64_t axis, Type element);
/// The first `count` of the indices that sort each line.
Term argsort(Term source, int64_t axis, bool descending, Extent count);
Term argmax(Term source, int64_t axis, bool smallest, bool unique = false);
/// For each j below `size`, the last position along `axis` at which `index` holds j. It is negative
/// if there is none.
Term lastOccurrence(Term index, int64_t axis, Extent size);
/// For each element of the vector `wanted`, the last place in the vector `positions` that holds the
/// same number, or -1. It compares every pair.
Term lastMatch(Term wanted, Term positions);
/// As lastMatch(positions, positions) for numbers below `size`, without comparing every pair.
Term lastRepeat(Term positions, Extent size);
/// `base` with `values` written at `index`. The last write wins, and only it gets a gradient.
Term overwrite(Term base, Term values, Term index, int64_t axis);
/// The adjoint of `strided`: adds the elements into the `size` places that they came from.
Term overlapAdd(Term x, int64_t axis, ArrayRef<Extent> strides, Extent offset, Extent size);

/// The labels are as for `ssm.contract`, but any may be missing from either operand, and
/// dimensions of size one broadcast. The result has the operands' `accumulatorType`.
Term contract(Term a, ArrayRef<int64_t> aLabels, Term b, ArrayRef<int64_t> bLabels,
              ArrayRef<Extent> shape);
/// A contraction as pointwise ops. `space` has each label's size, and the first `rank` are kept.
Term sumOfProducts(Term a, ArrayRef<int64_t> aLabels, Term b, ArrayRef<int64_t> bLabels,
                   ArrayRef<Extent> space, int64_t rank);

/// A complex value as two real ones. A null part is zero, so that `1j * x` costs nothing.
struct Parts {
  Term re, im;

  Term realOrZero() const { return re ? re : im.like(0); }
  Term imagOrZero() const { return im ? im : re.like(0); }
};

/// (a + ib)(c + id) = ac - bd + i(ad + bc), for any bilinear `product`.
Parts multiply(const Parts &x, const Parts &y, function_ref<Term(Term, Term)> product);

/// The constant that `value` is, seen through broadcasts and the like, unless that is symbolic.
std::optional<Scalar> constantOf(Value value);
/// The same for a real constant, which may be symbolic.
std::optional<Real> realConstantOf(Value value);
inline bool isZero(Value value) { return constantOf(value) == Scalar(0); }

} // namespace mlir::ssm
