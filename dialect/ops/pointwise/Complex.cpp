// Complex arithmetic in terms of real arithmetic.

#include "dialect/Ops.h"

namespace mlir::ssm {
namespace {

// Arithmetic on parts that may be null, which stands for zero.

Term plus(Term a, Term b) { return a && b ? a + b : a ? a : b; }
Term minus(Term a, Term b) { return !b ? a : a ? a - b : -b; }

Parts dividedBy(const Parts &x, Term divisor) {
  return {x.re ? x.re / divisor : Term(), x.im ? x.im / divisor : Term()};
}

} // namespace

Parts multiply(const Parts &x, const Parts &y, function_ref<Term(Term, Term)> product) {
  auto times = [&](Term a, Term b) { return a && b ? product(a, b) : Term(); };
  Term ac = times(x.re, y.re), bd = times(x.im, y.im);
  Term ad = times(x.re, y.im), bc = times(x.im, y.re);
  return {minus(ac, bd), plus(ad, bc)};
}

Parts AddOp::split(ArrayRef<Parts> x) { return {plus(x[0].re, x[1].re), plus(x[0].im, x[1].im)}; }
Parts SubOp::split(ArrayRef<Parts> x) { return {minus(x[0].re, x[1].re), minus(x[0].im, x[1].im)}; }
Parts MulOp::split(ArrayRef<Parts> x) { return multiply(x[0], x[1], apply<MulOp, Term>); }
Parts GradMulOp::split(ArrayRef<Parts> x) { return multiply(x[0], x[1], apply<GradMulOp, Term>); }

/// x / y = x conj(y) / |y|^2, with y scaled first so that its square cannot overflow.
Parts DivOp::split(ArrayRef<Parts> x) {
  if (!x[1].im)
    return dividedBy(x[0], x[1].re);
  Term scale = maximum(abs(x[1].realOrZero()), abs(x[1].im));
  Term c = x[1].realOrZero() / scale, d = x[1].im / scale;
  return dividedBy(multiply(x[0], {c, -d}, apply<MulOp, Term>), (c * c + d * d) * scale);
}

Parts ExpOp::split(ArrayRef<Parts> x) {
  if (!x[0].im)
    return {exp(x[0].re), {}};
  Term radius = exp(x[0].realOrZero());
  return {radius * cos(x[0].im), radius * sin(x[0].im)};
}

/// Re: e^a cos b - 1 = expm1(a) cos b - 2 sin^2(b / 2), which does not cancel near zero.
Parts Expm1Op::split(ArrayRef<Parts> x) {
  Term a = x[0].realOrZero(), b = x[0].imagOrZero(), half = sin(b * 0.5);
  return {expm1(a) * cos(b) - 2 * half * half, exp(a) * sin(b)};
}

Parts LogOp::split(ArrayRef<Parts> x) {
  Term a = x[0].realOrZero(), b = x[0].imagOrZero();
  return {log(hypot(a, b)), atan2(b, a)};
}

/// The larger part comes from a sum that cannot cancel, and the smaller from 2 re im = b.
Parts SqrtOp::split(ArrayRef<Parts> x) {
  Term a = x[0].realOrZero(), b = x[0].imagOrZero();
  Term larger = sqrt((hypot(a, b) + abs(a)) * 0.5), smaller = b / (2 * nonzero(larger));
  Term below = atan2(b, a) < 0; // Unlike b < 0, this sees the sign of a zero on the branch cut.
  return {select(a >= 0, larger, abs(smaller)),
          select(a >= 0, smaller, select(below, -larger, larger))};
}

Parts SinOp::split(ArrayRef<Parts> x) {
  Term a = x[0].realOrZero(), b = x[0].imagOrZero();
  return {sin(a) * cosh(b), cos(a) * sinh(b)};
}

Parts CosOp::split(ArrayRef<Parts> x) {
  Term a = x[0].realOrZero(), b = x[0].imagOrZero();
  return {cos(a) * cosh(b), -(sin(a) * sinh(b))};
}

Parts EqualOp::split(ArrayRef<Parts> x) {
  return {equal(x[0].realOrZero(), x[1].realOrZero()) & equal(x[0].imagOrZero(), x[1].imagOrZero()),
          {}};
}

Parts SelectOp::split(ArrayRef<Parts> x) {
  return {select(x[0].re, x[1].realOrZero(), x[2].realOrZero()),
          select(x[0].re, x[1].imagOrZero(), x[2].imagOrZero())};
}

Parts ComplexOp::split(ArrayRef<Parts> x) { return {x[0].re, x[1].re}; }
Parts RealOp::split(ArrayRef<Parts> x) { return {x[0].realOrZero(), {}}; }
Parts ImagOp::split(ArrayRef<Parts> x) { return {x[0].imagOrZero(), {}}; }
Parts ConjOp::split(ArrayRef<Parts> x) { return {x[0].re, minus({}, x[0].im)}; }

} // namespace mlir::ssm
