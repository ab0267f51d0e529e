// Sizes, strides and offsets, and the constants that follow from them. In a graph with symbolic
// sizes each is a formula, and has a *hint*: its value at the sizes that are being compiled for.
//
// The compiler decides by the hints, and notes what it relied on as a condition of the program. So
// code that treats an extent as a number is right. It only makes programs that serve fewer sizes.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"

#include <bit>
#include <concepts>

namespace mlir::ssm {

/// A number, or a polynomial in the sizes and their quotients. Either is one int64, so that MLIR's
/// types and attributes can hold it: a polynomial is its place in the table of `SymbolicSizes`.
class Extent {
public:
  constexpr Extent(int64_t number = 0) : bits(number) {}
  static constexpr Extent atPlace(uint32_t place) { return firstPlace + place; }

  bool isSymbolic() const { return uint64_t(bits) - firstPlace <= UINT32_MAX; }
  uint32_t place() const { return uint32_t(bits); }
  /// What a type or an attribute holds. The constructor takes it back.
  int64_t stored() const { return bits; }

  /// For a cost or a report, which may be wrong at other sizes. It adds no condition.
  int64_t hint() const { return isSymbolic() ? symbolicHint() : bits; }
  /// Fixes the extent, as `int(n)` does in PyTorch: the program then serves no other value of it.
  operator int64_t() const { return isSymbolic() ? fix() : bits; }

  Extent operator-() const { return Extent(-1) *= *this; }
  Extent &operator+=(Extent other) {
    return *this = isSymbolic() || other.isSymbolic() ? plus(other) : Extent(bits + other.bits);
  }
  Extent &operator-=(Extent other) { return *this += -other; }
  Extent &operator*=(Extent other) {
    return *this = isSymbolic() || other.isSymbolic() ? times(other) : Extent(bits * other.bits);
  }

private:
  static constexpr int64_t firstPlace = int64_t(1) << 62;

  int64_t symbolicHint() const;
  int64_t fix() const;
  Extent plus(Extent other) const;
  Extent times(Extent other) const;

  int64_t bits;
};

/// Rounds down, as Python's `//` does.
Extent floorDivide(Extent a, Extent b);

/// Whether a < b. Unless that follows from the sizes' bounds, the answer becomes a condition.
bool isLess(Extent a, Extent b);

/// Whether a = b, which likewise becomes a condition.
bool isEqual(Extent a, Extent b);

/// Whether two extents are equal at all sizes, as their types then are. Two that merely have one
/// hint count as different, so a rewrite that needs equality is skipped. The numbers 0 and 1 change
/// what code means, so with them this is `isEqual`.
bool isSame(Extent a, Extent b);

/// For a rewrite that needs a < b: it adds a condition only if the answer is yes.
inline bool canAssumeLess(Extent a, Extent b) { return a.hint() < b.hint() && isLess(a, b); }

/// Whether `factor` divides `a` at all sizes. It adds no condition.
bool isMultipleOf(Extent a, Extent factor);

/// The largest number that divides `a` at all sizes.
int64_t constantFactorOf(Extent a);

/// A divisor of both at all sizes. For two numbers it is the greatest.
Extent commonFactorOf(Extent a, Extent b);

/// The maximum as a formula. `std::max` would instead make the choice a condition.
Extent larger(Extent a, Extent b);

template <class T>
concept ExtentOrInteger = std::same_as<T, Extent> || std::integral<T>;

// These are templates, so that an extent beside an integer is not converted to one.
#define SSM_EXTENT_OPERATOR(Result, symbol)                                                        \
  template <ExtentOrInteger A, ExtentOrInteger B>                                                  \
    requires(std::same_as<A, Extent> || std::same_as<B, Extent>)                                   \
  std::type_identity_t<Result> operator symbol(A a, B b)

SSM_EXTENT_OPERATOR(Extent, +) { return Extent(a) += b; }
SSM_EXTENT_OPERATOR(Extent, -) { return Extent(a) -= b; }
SSM_EXTENT_OPERATOR(Extent, *) { return Extent(a) *= b; }
SSM_EXTENT_OPERATOR(Extent, /) { return floorDivide(a, b); }
SSM_EXTENT_OPERATOR(Extent, %) { return a - floorDivide(a, b) * b; }
SSM_EXTENT_OPERATOR(bool, ==) { return isSame(a, b); }
SSM_EXTENT_OPERATOR(bool, <) { return isLess(a, b); }
SSM_EXTENT_OPERATOR(bool, >) { return isLess(b, a); }
SSM_EXTENT_OPERATOR(bool, <=) { return !isLess(b, a); }
SSM_EXTENT_OPERATOR(bool, >=) { return !isLess(a, b); }
SSM_EXTENT_OPERATOR(void, <=>) = delete; // A pair would compare by it, and so fix both.

#undef SSM_EXTENT_OPERATOR

inline Extent abs(Extent a) { return a < 0 ? -a : a; }
inline Extent ceilDivide(Extent a, Extent b) { return (a + b - 1) / b; }
inline Extent roundUp(Extent a, Extent unit) { return ceilDivide(a, unit) * unit; }

/// For a choice to unroll or to keep in registers, where a symbolic extent counts as too large.
inline int64_t numberOrMost(Extent a) { return a.isSymbolic() ? INT64_MAX : a.stored(); }

/// The first n from `least` on for which a <= 2^n. The program serves the extents with that n.
unsigned log2Ceiling(Extent a, unsigned least = 0);

inline ArrayRef<Extent> asExtents(ArrayRef<int64_t> stored) {
  return {reinterpret_cast<const Extent *>(stored.data()), stored.size()};
}
inline ArrayRef<int64_t> stored(ArrayRef<Extent> extents) {
  return {reinterpret_cast<const int64_t *>(extents.data()), extents.size()};
}

/// An order for maps whose keys are lists of extents. It adds no condition.
struct StoredOrder {
  bool operator()(ArrayRef<Extent> a, ArrayRef<Extent> b) const { return stored(a) < stored(b); }
};

/// A double, or a formula in the sizes such as 1 / length. Either is one double, so that an
/// attribute can hold it: a formula is a NaN that holds the number of its last step.
class Real {
public:
  Real(double number) : bits(number) {}
  Real(Extent extent);
  static Real atStep(uint32_t step) { return std::bit_cast<double>(firstStep + step); }

  bool isSymbolic() const { return std::bit_cast<uint64_t>(bits) - firstStep <= UINT32_MAX; }
  uint32_t step() const { return uint32_t(std::bit_cast<uint64_t>(bits)); }
  double stored() const { return bits; }

  /// As those of an extent.
  double hint() const;
  double fixed() const;

  /// Whether both are one number, or one formula.
  bool isSame(Real other) const {
    return std::bit_cast<uint64_t>(bits) == std::bit_cast<uint64_t>(other.bits);
  }

  friend Real operator+(Real a, Real b);
  friend Real operator*(Real a, Real b);
  friend Real operator/(Real a, Real b);
  friend Real operator-(Real a, Real b) { return a + b * -1.0; }
  /// The answers become conditions.
  friend bool operator<(Real a, Real b);
  friend bool operator==(Real a, Real b);

  Real power(Real exponent) const;
  Real squareRoot() const;
  Real roundedToFloat() const;
  Extent floor() const;

private:
  static constexpr uint64_t firstStep = 0x7FFC'5353'0000'0000;

  double bits;
};

} // namespace mlir::ssm

template <>
struct llvm::DenseMapInfo<mlir::ssm::Extent> {
  using Extent = mlir::ssm::Extent;
  static Extent getEmptyKey() { return DenseMapInfo<int64_t>::getEmptyKey(); }
  static Extent getTombstoneKey() { return DenseMapInfo<int64_t>::getTombstoneKey(); }
  static unsigned getHashValue(Extent a) { return DenseMapInfo<int64_t>::getHashValue(a.stored()); }
  static bool isEqual(Extent a, Extent b) { return a.stored() == b.stored(); }
};
