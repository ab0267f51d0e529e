// ATen's elementwise ops and activations.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

using llvm::numbers::inv_sqrt2;

template <class Op>
Results directly(const Node &n) {
  if constexpr (Op::template hasTrait<OpTrait::OneOperand>())
    return apply<Op>(n.operand());
  else
    return apply<Op>(n.operand(), n.operand("other"));
}

/// Adds the ATen ops that have both the names and the meanings of these ops of the dialect.
template <class... Ops>
void addNamesakes(Lowerings &table) {
  (addAten(table, Ops::getOperationName().split('.').second, {directly<Ops>}), ...);
}

template <class Op>
Results rounding(const Node &n) {
  if (n.has("decimals") && isInexact(n.arithmetic())) {
    double scale = std::pow(10, std::abs(n.real("decimals")));
    return n.real("decimals") < 0 ? apply<Op>(n.operand() / scale) * scale
                                  : apply<Op>(n.operand() * scale) / scale;
  }
  return isInexact(n.arithmetic()) ? directly<Op>(n) : n.operand();
}

/// `self` in its own type, for ops whose result has another.
Term own(const Node &n) {
  Type element = n.tensor().element();
  return n.operand("self", isHalf(element) ? accumulatorType(element) : element);
}

/// A number is rounded to the common type first, so that x < 0.1 means the same in every precision.
template <Term (*Compare)(Operand, Operand), bool Negated = false>
Results comparison(const Node &n) {
  Type common = n.promoted("self", "other");
  Term a = n.operand("self", common), b = n.operand("other", common);
  if (std::optional<Scalar> number = constantOf(b))
    b = b.like(roundTo(common, *number));
  return Negated ? ~Compare(a, b) : Compare(a, b);
}

template <class Op>
Results logical(const Node &n) {
  Type flag = n.site.builder->getI1Type();
  return apply<Op>(n.operand("self", flag), n.operand("other", flag));
}

/// True for -0.0 too. A NaN counts as positive.
Term isNegative(Term x) { return isInexact(x.element()) ? (x < 0) | (1 / x < 0) : x < 0; }

Term truncatedRemainder(Term a, Term b) {
  return isInexact(a.element()) ? apply<FmodOp>(a, b) : a - apply<QuotientOp>(a, b) * b;
}

/// Whether truncated division rounded up, which it did if the remainder and divisor differ in sign.
Term roundedUp(Term rest, Term b) { return ~equal(rest, 0) & ~equal(rest < 0, b < 0); }

Term floorDivide(Term a, Term b) {
  Term rest = truncatedRemainder(a, b), excess = roundedUp(rest, b).to(a.element());
  if (!isInexact(a.element()))
    return apply<QuotientOp>(a, b) - excess;
  return apply<RoundOp>(select(equal(b, 0), a, a - rest) / b) - excess;
}

/// The operand `other`, which fails the call if it is an integer and zero.
Term divisor(const Node &n) {
  Term b = n.operand("other");
  if (isInexact(b.element()))
    return b;
  std::optional<Scalar> number = constantOf(b);
  if (!number || roundTo(b.element(), *number) == 0.0) {
    Term each = n.arg("other").has("tensor") && !number
                    ? n.operand("other", b.element(), n.tensor("other").shape())
                    : b;
    n.check(~equal(each, 0), "an integer is divided by zero (ZeroDivisionError)");
  }
  return b;
}

/// As in eager, a count that is negative, or as large as the width, shifts every bit out.
template <bool Left>
Results shift(const Node &n) {
  Term x = n.operand(), count = n.operand("other");
  n.require(x.element().isInteger() && !x.element().isInteger(1), "integers");
  double highest = x.element().getIntOrFloatBitWidth() - 1;
  Term fits = (count >= 0) & (count <= highest);
  count = select(fits, count, highest);
  Term shifted = Left ? apply<ShiftLeftOp>(x, count) : apply<ShiftRightOp>(x, count);
  return Left || x.element().isUnsignedInteger() ? select(fits, shifted, 0) : shifted;
}

Results divide(const Node &n) {
  Term a = n.operand(), b = divisor(n);
  if (!n.has("rounding_mode"))
    return a / b;
  if (n.arg("rounding_mode").text() == "floor")
    return floorDivide(a, b);
  return isInexact(a.element()) ? trunc(a / b) : apply<QuotientOp>(a, b);
}

Term integerPower(Term x, int64_t exponent) {
  if (exponent <= 1)
    return exponent == 1 ? x : x.like(1);
  Term half = integerPower(x, exponent / 2);
  return exponent % 2 ? half * half * x : half * half;
}

/// Squares and multiplies for each bit of the exponent, so that it is exact and wraps as eager
/// does.
Term integerPower(Term x, Term exponent) {
  Term product = x.like(1), square = x;
  for (int bit : llvm::seq<int>(std::min(x.element().getIntOrFloatBitWidth(), 63U))) {
    product = select(equal(exponent & x.like(std::ldexp(1, bit)), 0), product, product * square);
    square = square * square;
  }
  return select((exponent < 0) & ~equal(abs(x), 1), 0, product);
}

/// Whether x^e is an n-th root, or a power of a cube root, with an exponent that float32 would
/// round. Such a power of a whole number is often whole, as in 125^(1/3).
bool isRoundedRoot(double e) {
  auto isWhole = [](double x) { return std::abs(x - std::round(x)) < 1e-12; };
  return e != double(float(e)) && (isWhole(1 / e) || isWhole(3 * e));
}

Results power(const Node &n) {
  Term x = n.operand(), y = n.operand("exponent");
  bool exact = !isInexact(x.element());
  if (std::optional<Scalar> number = constantOf(y); number && number->imag() == 0) {
    double e = number->real();
    if (exact && e < 0 && !n.arg("exponent").has("tensor"))
      n.refuse("with an integer base and a negative exponent, which PyTorch does not allow",
               "convert the base to a float");
    if (e == std::trunc(e) && e != 0 && (exact ? e > 0 : std::abs(e) <= 4))
      return e > 0 ? integerPower(x, int64_t(std::min(e, 0x1p62)))
                   : integerPower(1 / x, int64_t(-e));
    if (e == 0.5)
      return sqrt(x);
    if (e == -0.5 && !isComplex(x))
      return rsqrt(x);
    if (x.element().isF32() && isRoundedRoot(e))
      return pow(x.to(n.site.builder->getF64Type()), e).to(x.element());
    // The gradient is zero, also at a NaN, as that of floor is.
    if (e == 0 && isa<FloatType>(x.element()) && !n.arg("exponent").has("tensor"))
      return apply<GraftOp>(x.like(1), apply<FloorOp>(x));
  }
  if (isComplex(x)) // Selecting the base too keeps log(0) out of the gradient.
    return select(equal(x, 0), equal(y, 0).to(x.element()), exp(y * log(nonzero(x))));
  return exact ? integerPower(x, y) : pow(x, y);
}

/// At a bound that is a number the gradient is zero. A bound that is a tensor takes half of it,
/// unless the two bounds meet. In a node marked "closed", a value at a bound keeps all of it. In
/// one marked "numbers", tensors stand for numbers.
Term clamp(const Node &n, Term x, StringRef lower, StringRef upper) {
  bool closed = n.json.flagOr("closed");
  Term y = x;
  auto limit = [&](StringRef key, auto extreme, auto inside, auto within) {
    if (!n.has(key))
      return Term();
    Term bound = n.operand(key);
    bool isTensor = n.arg(key).has("tensor") && !n.json.flagOr("numbers");
    y = isTensor && !closed
            ? extreme(y, bound)
            : select(closed ? within(y, bound) : inside(y, bound), y, extreme(detach(y), bound));
    return isTensor ? bound : Term();
  };
  Term low = limit(lower, maximum, std::greater(), std::greater_equal());
  Term high = limit(upper, minimum, std::less(), std::less_equal());
  if (low && high)
    y = select(equal(low, high),
               select(x < low, closed ? detach(low) : low, select(x > high, high, x)), y);
  return y;
}

/// Starts from the nearer end, so that weights of zero and one are exact.
Term lerp(Term start, Term end, Term weight) {
  Term nearStart = abs(weight) < 0.5;
  return select(nearStart, start, end) + select(nearStart, weight, weight - 1) * (end - start);
}

Term gelu(const Node &n, Term x) {
  if (n.arg("approximate").text() == "none")
    return 0.5 * x * (1 + apply<ErfOp>(x * inv_sqrt2));
  return 0.5 * x * (1 + tanh(std::sqrt(2 / llvm::numbers::pi) * (x + 0.044715 * x * x * x)));
}

/// log(1 + e^x). It uses selects rather than abs and max, whose subgradients would be wrong at
/// zero.
Term softplus(Term x) {
  Term positive = x > 0;
  return select(positive, x, 0) + log1p(exp(select(positive, -x, x)));
}

/// The quotient is accurate near one half, and the difference has the right slope at the ends.
Term logit(const Node &n, Term x) {
  if (n.has("eps") && n.real("eps") >= 0) {
    Term low = x.like(n.real("eps")), high = 1 - low;
    Term outside = select(x < low, low, select(x > high, high, detach(x)));
    x = select((x >= low) & (x <= high), x, outside);
  }
  Term defined = select((x < 0) | (x > 1), x.like(NAN), 1);
  return apply<GraftOp>(log(x / (1 - x)), defined * (log(x) - log1p(-x)));
}

Results glu(const Node &n) {
  Term x = n.tensor();
  int64_t axis = n.axis("dim", x.rank());
  Extent half = n.bounded(x.size(axis) / 2);
  return x.slice(axis, 0, half).to(n.arithmetic()) *
         sigmoid(x.slice(axis, half, half).to(n.arithmetic()));
}

/// Two real arguments, from which the op makes a complex result.
std::pair<Term, Term> parts(const Node &n, StringRef first, StringRef second) {
  Type part = partType(n.arithmetic());
  n.require(part != n.arithmetic(), "a complex result");
  return {n.operand(first, part), n.operand(second, part)};
}

/// z or -z, whichever lies in the left half plane, where exp cannot overflow.
Term leftward(Term z) { return select(real(z) < 0, z, -z); }

Term complexTanh(Term z) {
  Term e = expm1(2 * leftward(z));
  return select(real(z) < 0, e, -e) / (2 + e);
}

Term complexSigmoid(Term z) {
  Term e = exp(leftward(z));
  return select(real(z) < 0, e, 1) / (1 + e);
}

/// log |1 + z| = log1p(a (2 + a) + b^2) / 2, which does not cancel near zero.
Term complexLog1p(Term z) {
  Term a = real(z), b = imag(z), far = log(1 + z);
  return complex(select(abs(z) < 0.5, 0.5 * log1p(a * (2 + a) + b * b), real(far)), imag(far));
}

Term timesI(Term z) { return complex(-imag(z), real(z)); }

Term hardSigmoid(Term x) { return select(x <= -3, 0, select(x >= 3, 1, (x + 3) / 6)); }

} // namespace

void addPointwise(Lowerings &table) {
  auto add = [&](StringRef name, Results (*build)(const Node &)) { addAten(table, name, {build}); };
// An op that is one formula in the node `n` and its argument `self`, ready for arithmetic as `x`.
#define FORMULA(name, formula)                                                                     \
  add(name, [](const Node &n) -> Results {                                                         \
    [[maybe_unused]] Term x = n.operand();                                                         \
    return formula;                                                                                \
  })

  addNamesakes<NegOp, MulOp, MaximumOp, MinimumOp, ExpOp, Expm1Op, LogOp, SqrtOp, SinOp, CosOp,
               AsinOp, AcosOp, AtanOp, AsinhOp, AcoshOp, AtanhOp, ErfOp, ErfcOp, Atan2Op, HypotOp>(
      table);
  FORMULA("add", x + n.operand("other") * n.operand("alpha"));
  FORMULA("sub", x - n.operand("other") * n.operand("alpha"));
  FORMULA("rsub", n.operand("other") - x * n.operand("alpha"));
  FORMULA("addcmul", x + n.operand("value") * n.operand("tensor1") * n.operand("tensor2"));
  FORMULA("addcdiv", x + n.operand("value") * n.operand("tensor1") / n.operand("tensor2"));
  FORMULA("lerp", lerp(x, n.operand("end"), n.operand("weight")));
  FORMULA("reciprocal", 1 / x);
  FORMULA("floor_divide", floorDivide(x, divisor(n)));
  FORMULA("fmod", truncatedRemainder(x, divisor(n)));
  add("remainder", [](const Node &n) -> Results {
    Term b = divisor(n), rest = truncatedRemainder(n.operand(), b);
    return select(roundedUp(rest, b), rest + b, rest);
  });
  add("div", divide);
  add("pow", power);
  FORMULA("clamp", clamp(n, x, "min", "max"));
  FORMULA("clamp_min", clamp(n, x, "min", ""));
  FORMULA("clamp_max", clamp(n, x, "", "max"));

  FORMULA("exp2", isComplex(x) ? exp(x * llvm::numbers::ln2) : apply<Exp2Op>(x));
  FORMULA("log1p", isComplex(x) ? complexLog1p(x) : log1p(x));
  FORMULA("log2", isComplex(x) ? log(x) * llvm::numbers::log2e : apply<Log2Op>(x));
  FORMULA("log10", isComplex(x) ? log(x) * llvm::numbers::log10e : apply<Log10Op>(x));
  FORMULA("rsqrt", isComplex(x) ? 1 / sqrt(x) : rsqrt(x));
  FORMULA("tan", isComplex(x) ? -timesI(complexTanh(timesI(x))) : apply<TanOp>(x));
  FORMULA("sinh", isComplex(x) ? -timesI(sin(timesI(x))) : sinh(x));
  FORMULA("cosh", isComplex(x) ? cos(timesI(x)) : cosh(x));
  FORMULA("tanh", isComplex(x) ? complexTanh(x) : tanh(x));
  add("floor", rounding<FloorOp>);
  add("ceil", rounding<CeilOp>);
  add("trunc", rounding<TruncOp>);
  add("round", rounding<RoundOp>);

  FORMULA("abs", abs(own(n)));
  FORMULA("angle", isComplex(own(n)) ? atan2(imag(own(n)), real(own(n))) : atan2(x.like(0), x));
  FORMULA("sign", sign(x));
  FORMULA("signbit", isNegative(own(n)));
  FORMULA("copysign", select(isNegative(n.operand("other")), -abs(x), abs(x)));
  FORMULA("sgn",
          isComplex(x) ? select(equal(x, 0), 0, x / nonzero(abs(x)).to(x.element())) : sign(x));
  FORMULA("conj_physical", conj(x));
  FORMULA("_conj_physical", conj(x));
  add("complex", [](const Node &n) -> Results {
    auto [re, im] = parts(n, "real", "imag");
    return complex(re, im);
  });
  add("polar", [](const Node &n) -> Results {
    auto [radius, angle] = parts(n, "abs", "angle");
    return complex(radius * cos(angle), radius * sin(angle));
  });

  add("eq", comparison<equal>);
  add("ne", comparison<equal, true>);
  add("lt", comparison<(operator<)>);
  add("le", comparison<(operator<=)>);
  add("gt", comparison<(operator>)>);
  add("ge", comparison<(operator>=)>);
  FORMULA("isnan", isNan(own(n)));
  FORMULA("isinf", isInexact(own(n).element())
                       ? equal(abs(real(own(n))), INFINITY) | equal(abs(imag(own(n))), INFINITY)
                       : x.like(0));
  add("logical_and", logical<AndOp>);
  add("logical_or", logical<OrOp>);
  add("logical_xor", logical<XorOp>);
  FORMULA("logical_not", equal(own(n), 0));
  add("bitwise_and", directly<AndOp>);
  add("bitwise_or", directly<OrOp>);
  add("bitwise_xor", directly<XorOp>);
  FORMULA("bitwise_not", ~x);
  addAten(table, {"bitwise_left_shift", "__lshift__", "__ilshift__"}, {shift<true>});
  addAten(table, {"bitwise_right_shift", "__rshift__", "__irshift__"}, {shift<false>});
  FORMULA("where",
          select(n.operand("condition", n.site.builder->getI1Type()), x, n.operand("other")));
  FORMULA("masked_fill",
          select(n.operand("mask", n.site.builder->getI1Type()), n.operand("value"), x));

  FORMULA("sigmoid", isComplex(x) ? complexSigmoid(x) : sigmoid(x));
  FORMULA("logit", logit(n, x));
  add("glu", glu);
  FORMULA("gelu", gelu(n, x));
  FORMULA("silu", x * sigmoid(x));
  FORMULA("mish", x * tanh(softplus(x)));
  FORMULA("relu", select(x <= 0, 0, x));
  FORMULA("leaky_relu", select(x > 0, x, x * n.operand("negative_slope")));
  FORMULA("threshold", select(x <= n.operand("threshold"), n.operand("value"), x));
  FORMULA("hardtanh", select(x <= n.operand("min_val"), n.operand("min_val"),
                             select(x >= n.operand("max_val"), n.operand("max_val"), x)));
  FORMULA("hardsigmoid", select(isNan(x), detach(x), hardSigmoid(x)));
  FORMULA("hardswish", x * hardSigmoid(x));
  FORMULA("elu",
          n.real("scale") * select(x > 0, x, n.real("alpha") * expm1(x * n.real("input_scale"))));
  FORMULA("softplus", select(x * n.real("beta") > n.real("threshold"), x,
                             softplus(x * n.real("beta")) / n.real("beta")));
  // PyTorch's own backward, which a transform records, reads the second result.
  FORMULA("log_sigmoid_forward", (Results{-softplus(-x), exp(-abs(x))}));
#undef FORMULA
}

} // namespace mlir::ssm::importer
