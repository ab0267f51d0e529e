// Numbers that follow from a call's sizes. The compiler writes them as a list of steps, and it, a
// plan and a generated library all evaluate that list here. Not a stable interface.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace ssmc {

/// One step. `a` and `b` are the positions of earlier steps, except in the first two kinds.
/// A real value is held as the bits of a double.
struct Formula {
  enum class Kind : uint8_t {
    Constant, ///< `a` itself.
    Size,     ///< The call's size number `a`.
    // On integers.
    Add,
    Multiply,
    FloorDivide,
    Max,
    Equal, ///< One or zero.
    Less,
    ToReal,
    // On reals.
    AddReals,
    MultiplyReals,
    DivideReals,
    Power,
    SquareRoot,
    RoundToFloat,
    EqualReals,
    LessReals,
    Floor, ///< An integer.
  };
  Kind kind;
  int64_t a = 0, b = 0;

  /// How many of `a` and `b` are positions.
  constexpr int operandCount() const {
    if (kind == Kind::Constant || kind == Kind::Size)
      return 0;
    const bool isUnary = kind == Kind::ToReal || kind == Kind::SquareRoot ||
                         kind == Kind::RoundToFloat || kind == Kind::Floor;
    return isUnary ? 1 : 2;
  }
};

/// Evaluates one step, given the `values` of those before it. Returns false if an integer
/// overflows or is divided by zero.
inline bool evaluate(const Formula &step, const int64_t *sizes, const int64_t *values,
                     int64_t &out) {
  const int64_t a = step.operandCount() > 0 ? values[step.a] : step.a;
  const int64_t b = step.operandCount() > 1 ? values[step.b] : 0;
  const auto x = std::bit_cast<double>(a), y = std::bit_cast<double>(b);
  const auto integer = [&](int64_t value) {
    out = value;
    return true;
  };
  const auto real = [&](double value) { return integer(std::bit_cast<int64_t>(value)); };
  switch (step.kind) {
    using enum Formula::Kind;
  case Constant:
    return integer(a);
  case Size:
    return integer(sizes[a]);
  case Add:
    return !__builtin_add_overflow(a, b, &out);
  case Multiply:
    return !__builtin_mul_overflow(a, b, &out);
  case FloorDivide:
    return b != 0 && a != INT64_MIN && integer(a / b - (a % b != 0 && (a < 0) != (b < 0)));
  case Max:
    return integer(std::max(a, b));
  case Equal:
    return integer(a == b);
  case Less:
    return integer(a < b);
  case ToReal:
    return real(double(a));
  case AddReals:
    return real(x + y);
  case MultiplyReals:
    return real(x * y);
  case DivideReals:
    return real(x / y);
  case Power:
    return real(std::pow(x, y));
  case SquareRoot:
    return real(std::sqrt(x));
  case RoundToFloat:
    return real(float(x));
  case EqualReals:
    return integer(x == y);
  case LessReals:
    return integer(x < y);
  case Floor:
    return std::abs(x) < 0x1p62 && integer(int64_t(std::floor(x)));
  }
  return false;
}

/// Fills `values`, which has a place for each step. Returns whether every step could be evaluated,
/// and none of the steps that `conditions` lists is zero. It neither allocates nor locks.
inline bool evaluate(std::span<const Formula> steps, std::span<const int64_t> conditions,
                     const int64_t *sizes, int64_t *values) {
  for (size_t i = 0; i < steps.size(); ++i)
    if (!evaluate(steps[i], sizes, values, values[i]))
      return false;
  return std::ranges::all_of(conditions, [&](int64_t step) { return values[step] != 0; });
}

} // namespace ssmc
