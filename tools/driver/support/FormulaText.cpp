// Prints formulas, conditions and sizes for people to read.
#include "tools/driver/support/Formulas.h"
#include "tools/driver/support/Intervals.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

using Kind = Formula::Kind;

/// Prints as Python would, with only the parentheses that it needs.
class Printer {
public:
  Printer(llvm::ArrayRef<Formula> formulas, llvm::ArrayRef<Size> sizes)
      : formulas(formulas), sizes(sizes) {}

  std::string print(int64_t index) { return operand(index, Level::Comparison, false); }

private:
  enum class Level : uint8_t { Comparison, Sum, Product, Atom };
  struct Text {
    std::string text;
    Level level = Level::Atom;
  };

  std::optional<int64_t> constant(int64_t index) const {
    return formulas[index].kind == Kind::Constant ? std::optional(formulas[index].a) : std::nullopt;
  }

  /// If a step has this kind and one operand that is this constant, the other operand.
  std::optional<int64_t> beside(int64_t index, Kind kind, int64_t value) const {
    const Formula &step = formulas[index];
    if (step.kind == kind && constant(step.a) == value)
      return step.b;
    return step.kind == kind && constant(step.b) == value ? std::optional(step.a) : std::nullopt;
  }

  std::string operand(int64_t index, Level least, bool real) {
    if (--stepsLeft < 0)
      return "...";
    if (const auto bits = constant(index); bits && real)
      return exactText(std::bit_cast<double>(*bits));
    const auto [text, level] = step(index);
    return level < least ? "(" + text + ")" : text;
  }

  Text infix(int64_t a, const char *symbol, int64_t b, Level level, bool real = false) {
    const auto above = Level(int(level) + 1);
    const std::string left = operand(a, level == Level::Comparison ? above : level, real);
    return {left + " " + symbol + " " + operand(b, above, real), level};
  }

  Text call(const char *name, const Formula &step, bool real) {
    std::string operands = operand(step.a, Level::Comparison, real);
    if (step.operandCount() > 1)
      operands += ", " + operand(step.b, Level::Comparison, real);
    return {name + ("(" + operands + ")")};
  }

  Text sum(int64_t a, int64_t b) {
    if (constant(a) || beside(a, Kind::Multiply, -1))
      std::swap(a, b);
    if (const auto negated = beside(b, Kind::Multiply, -1))
      return infix(a, "-", *negated, Level::Sum);
    if (const auto number = constant(b); number && *number < 0)
      return {operand(a, Level::Sum, false) + " - " + std::to_string(*number).substr(1),
              Level::Sum};
    return infix(a, "+", b, Level::Sum);
  }

  Text equality(int64_t index) {
    // A comparison that equals zero is its opposite.
    if (const auto other = beside(index, Kind::Equal, 0))
      if (const auto &[kind, a, b] = formulas[*other]; kind == Kind::Less || kind == Kind::Equal)
        return infix(a, kind == Kind::Less ? ">=" : "!=", b, Level::Comparison);
    return infix(formulas[index].a, "==", formulas[index].b, Level::Comparison);
  }

  Text step(int64_t index) {
    const auto &[kind, a, b] = formulas[index];
    switch (kind) {
    case Kind::Constant:
      return {std::to_string(a)};
    case Kind::Size:
      return {sizes[a].name};
    case Kind::Add:
      return sum(a, b);
    case Kind::Multiply:
      return constant(b) ? infix(b, "*", a, Level::Product) : infix(a, "*", b, Level::Product);
    case Kind::FloorDivide:
      return infix(a, "//", b, Level::Product);
    case Kind::Max:
      return call("max", formulas[index], false);
    case Kind::Equal:
      return equality(index);
    case Kind::Less:
      return infix(a, "<", b, Level::Comparison);
    case Kind::ToReal:
      return call("float", formulas[index], false);
    case Kind::AddReals:
      return infix(a, "+", b, Level::Sum, true);
    case Kind::MultiplyReals:
      return infix(a, "*", b, Level::Product, true);
    case Kind::DivideReals:
      return infix(a, "/", b, Level::Product, true);
    case Kind::Power:
      return call("pow", formulas[index], true);
    case Kind::SquareRoot:
      return call("sqrt", formulas[index], true);
    case Kind::RoundToFloat:
      return call("float32", formulas[index], true);
    case Kind::EqualReals:
      return infix(a, "==", b, Level::Comparison, true);
    case Kind::LessReals:
      return infix(a, "<", b, Level::Comparison, true);
    case Kind::Floor:
      return call("floor", formulas[index], true);
    }
    llvm_unreachable("every kind is printed above");
  }

  llvm::ArrayRef<Formula> formulas;
  llvm::ArrayRef<Size> sizes;
  int stepsLeft = 60; ///< Steps are shared, so the whole text could be exponentially long.
};

bool followsFromBounds(const Program &program, int64_t condition) {
  std::vector<Interval> sizes(program.sizes.size()), intervals(condition + 1);
  llvm::transform(program.sizes, sizes.begin(),
                  [](const Size &size) { return Interval{size.least, size.most}; });
  for (const int64_t step : stepsNeededBy(program.formulas, condition)) {
    const std::optional<Interval> found = intervalOf(program.formulas[step], sizes, intervals);
    if (!found)
      return false;
    intervals[step] = *found;
  }
  return intervals.back().least > 0;
}

} // namespace

std::string formulaText(llvm::ArrayRef<Formula> formulas, llvm::ArrayRef<Size> sizes,
                        Number number) {
  return number.formula < 0 ? std::to_string(number.value)
                            : Printer(formulas, sizes).print(number.formula);
}

std::vector<std::string> conditionsBeyondBounds(const Program &program) {
  std::vector<std::string> texts;
  for (const int64_t condition : program.conditions)
    if (!followsFromBounds(program, condition))
      texts.push_back(formulaText(program.formulas, program.sizes, {0, condition}));
  return texts;
}

std::string sizesText(llvm::ArrayRef<Size> sizes) {
  std::vector<std::string> parts;
  for (const Size &size : sizes)
    parts.push_back(llvm::formatv("{0} = {1}", size.name, size.value));
  return llvm::join(parts, ", ");
}

std::string boundsText(const Size &size) {
  if (size.most == INT64_MAX)
    return "at least " + std::to_string(size.least);
  return llvm::formatv("from {0} to {1}", size.least, size.most);
}

} // namespace ssmc
