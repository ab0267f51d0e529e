#include "dialect/core/Extent.h"

#include "dialect/core/SymbolicSizes.h"

#include <numeric>

namespace mlir::ssm {
namespace {

using Kind = ssmc::Formula::Kind;

/// A number that only looks symbolic lies far beyond the size of any tensor.
SymbolicSizes &sizes() {
  if (!SymbolicSizes::current())
    throw std::overflow_error("a size or a stride is too large");
  return *SymbolicSizes::current();
}

bool areNumbers(Extent a, Extent b) { return !a.isSymbolic() && !b.isSymbolic(); }

Real combine(Kind kind, Real a, Real b, double (*onNumbers)(double, double)) {
  if (!a.isSymbolic() && !b.isSymbolic())
    return onNumbers(a.stored(), b.stored());
  return Real::atStep(sizes().addStep(kind, sizes().stepOf(a), sizes().stepOf(b)));
}

bool compare(Kind kind, Real a, Real b) {
  if (!a.isSymbolic() && !b.isSymbolic())
    return kind == Kind::LessReals ? a.stored() < b.stored() : a.stored() == b.stored();
  return sizes().holds(sizes().addStep(kind, sizes().stepOf(a), sizes().stepOf(b)));
}

} // namespace

int64_t Extent::symbolicHint() const { return sizes().hintOf(*this); }
int64_t Extent::fix() const { sizes().fix(*this); }
Extent Extent::plus(Extent other) const { return sizes().add(*this, other); }
Extent Extent::times(Extent other) const { return sizes().multiply(*this, other); }

Extent floorDivide(Extent a, Extent b) {
  if (areNumbers(a, b))
    return llvm::divideFloorSigned(a.stored(), b.stored());
  return sizes().floorDivide(a, b);
}

bool isLess(Extent a, Extent b) {
  return areNumbers(a, b) ? a.stored() < b.stored() : sizes().isLess(a, b);
}

bool isEqual(Extent a, Extent b) {
  return areNumbers(a, b) ? a.stored() == b.stored() : sizes().isEqual(a, b);
}

bool isSame(Extent a, Extent b) {
  auto isZeroOrOne = [](Extent x) { return x.stored() == 0 || x.stored() == 1; };
  return isZeroOrOne(a) || isZeroOrOne(b) ? isEqual(a, b) : a.stored() == b.stored();
}

bool isMultipleOf(Extent a, Extent factor) {
  if (areNumbers(a, factor))
    return a.stored() % factor.stored() == 0;
  return sizes().polynomialOf(a).dividedBy(sizes().polynomialOf(factor)).second == 0;
}

int64_t constantFactorOf(Extent a) {
  return a.isSymbolic() ? sizes().polynomialOf(a).content() : std::abs(a.stored());
}

Extent commonFactorOf(Extent a, Extent b) {
  for (auto [multiple, factor] : {std::pair(a, b), std::pair(b, a)})
    if (factor.isSymbolic() && isMultipleOf(multiple, factor) && factor > 0)
      return factor;
  return std::gcd(constantFactorOf(a), constantFactorOf(b));
}

Extent larger(Extent a, Extent b) {
  return areNumbers(a, b) ? std::max(a, b) : sizes().larger(a, b);
}

unsigned log2Ceiling(Extent a, unsigned least) {
  unsigned exponent = least;
  while (a > int64_t(1) << exponent)
    ++exponent;
  return exponent;
}

Real::Real(Extent extent)
    : Real(extent.isSymbolic() ? atStep(sizes().addStep(Kind::ToReal, sizes().stepOf(extent)))
                               : Real(double(extent.stored()))) {}

double Real::hint() const {
  return isSymbolic() ? std::bit_cast<double>(sizes().hintOf(step())) : bits;
}

double Real::fixed() const {
  if (isSymbolic()) // The bits are compared, so that this holds for a NaN too.
    sizes().holds(sizes().addStep(Kind::Equal, step(), sizes().stepOf(Real(hint()))));
  return hint();
}

Real operator+(Real a, Real b) {
  return combine(Kind::AddReals, a, b, [](double x, double y) { return x + y; });
}

Real operator*(Real a, Real b) {
  if (a.isSame(1.0) || b.isSame(1.0))
    return a.isSame(1.0) ? b : a;
  return combine(Kind::MultiplyReals, a, b, [](double x, double y) { return x * y; });
}

Real operator/(Real a, Real b) {
  return combine(Kind::DivideReals, a, b, [](double x, double y) { return x / y; });
}

bool operator<(Real a, Real b) { return compare(Kind::LessReals, a, b); }
bool operator==(Real a, Real b) { return compare(Kind::EqualReals, a, b); }

Real Real::power(Real exponent) const {
  return combine(Kind::Power, *this, exponent, [](double x, double y) { return std::pow(x, y); });
}

Real Real::squareRoot() const {
  return isSymbolic() ? atStep(sizes().addStep(Kind::SquareRoot, step())) : Real(std::sqrt(bits));
}

Real Real::roundedToFloat() const {
  return isSymbolic() ? atStep(sizes().addStep(Kind::RoundToFloat, step())) : Real(float(bits));
}

Extent Real::floor() const {
  return isSymbolic() ? sizes().floor(*this) : Extent(int64_t(std::floor(bits)));
}

} // namespace mlir::ssm
