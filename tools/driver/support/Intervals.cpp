#include "tools/driver/support/Intervals.h"

namespace ssmc {
namespace {

using Kind = Formula::Kind;

double real(int64_t bits) { return std::bit_cast<double>(bits); }
int64_t bits(double real) { return std::bit_cast<int64_t>(real); }

bool takesReals(Kind kind) { return kind >= Kind::AddReals; }
bool givesReal(Kind kind) { return kind >= Kind::ToReal && kind <= Kind::RoundToFloat; }
bool isFinite(Interval x) { return std::isfinite(real(x.least)) && std::isfinite(real(x.most)); }

/// Stands for any real, NaN included.
constexpr Interval anyReal{std::bit_cast<int64_t>(-HUGE_VAL), std::bit_cast<int64_t>(HUGE_VAL)};
constexpr Interval eitherTruth{0, 1};

/// The extremes of a step that is monotone in each operand, which are at the corners.
std::optional<Interval> atCorners(Kind kind, Interval a, Interval b) {
  std::optional<Interval> result;
  const auto less = [&](int64_t x, int64_t y) {
    return givesReal(kind) ? real(x) < real(y) : x < y;
  };
  for (const int64_t x : {a.least, a.most})
    for (const int64_t y : {b.least, b.most}) {
      const int64_t operands[] = {x, y};
      int64_t value = 0;
      if (!evaluate({kind, 0, 1}, nullptr, operands, value))
        return std::nullopt;
      if (a.isPoint() && b.isPoint())
        return Interval{value, value};
      if (givesReal(kind) && !std::isfinite(real(value)))
        return anyReal;
      result = result ? Interval{std::min(result->least, value, less),
                                 std::max(result->most, value, less)}
                      : Interval{value, value};
    }
  return result;
}

std::optional<Interval> ofReals(Kind kind, Interval a, Interval b) {
  if (kind != Kind::Floor && !(isFinite(a) && isFinite(b)))
    return givesReal(kind) ? anyReal : eitherTruth;
  if (kind == Kind::EqualReals)
    return real(a.most) < real(b.least) || real(b.most) < real(a.least) ? Interval{0, 0}
                                                                        : eitherTruth;
  if ((kind == Kind::DivideReals && real(b.least) <= 0 && real(b.most) >= 0) ||
      (kind == Kind::Power && real(a.least) <= 0))
    return anyReal;
  const std::optional<Interval> result = atCorners(kind, a, b);
  if (kind != Kind::Power || !result || !isFinite(*result))
    return result;
  // Unlike the others, pow is not correctly rounded, and so may not be quite monotone.
  constexpr double slack = 0x1p-48;
  return Interval{bits(real(result->least) * (1 - slack)), bits(real(result->most) * (1 + slack))};
}

} // namespace

std::optional<Interval> intervalOf(const Formula &step, llvm::ArrayRef<Interval> sizes,
                                   llvm::ArrayRef<Interval> earlier) {
  if (step.operandCount() == 0)
    return step.kind == Kind::Size ? sizes[step.a] : Interval{step.a, step.a};
  const Interval a = earlier[step.a], b = step.operandCount() > 1 ? earlier[step.b] : Interval{};
  if (a.isPoint() && b.isPoint())
    return atCorners(step.kind, a, b);
  if (takesReals(step.kind))
    return ofReals(step.kind, a, b);
  if (step.kind == Kind::Equal)
    return a.most < b.least || b.most < a.least ? Interval{0, 0} : eitherTruth;
  if (step.kind == Kind::FloorDivide && b.least <= 0 && b.most >= 0)
    return std::nullopt;
  return atCorners(step.kind, a, b);
}

} // namespace ssmc
