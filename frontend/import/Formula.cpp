#include "frontend/import/Formula.h"

namespace mlir::ssm::importer {
namespace {

/// Integers stay below this, so that no sum or comparison of them overflows.
constexpr double largestInteger = 0x1p60;

class Evaluator {
public:
  explicit Evaluator(const SizeValues &sizes) : sizes(sizes) {}

  Quantity of(const Json &formula) const {
    if (formula.isText()) {
      auto size = sizes.find(formula.text());
      if (size == sizes.end())
        formula.fail("\"" + formula.text() + "\" is not one of the graph's sizes");
      return size->second;
    }
    if (!formula.isList()) {
      double number = formula.number().real();
      if (number != std::trunc(number) || std::abs(number) >= largestInteger)
        return Real(number);
      return Extent(formula.integer());
    }
    std::vector<Json> items = formula.items();
    if (items.size() < 2)
      formula.fail("needs an operator and its operands");
    StringRef op = items[0].text();
    ArrayRef<Json> operands = ArrayRef(items).drop_front();
    auto isTrue = [&](const Json &x) { return holds(x); };
    if (op == "and" || op == "or")
      return truth(op == "and" ? llvm::all_of(operands, isTrue) : llvm::any_of(operands, isTrue));
    if (operands.size() == 1)
      return unary(formula, op, operands[0]);
    if (operands.size() > 2 && !llvm::is_contained({"+", "*", "min", "max"}, op))
      formula.fail("has too many operands");
    Quantity total = of(operands[0]);
    for (const Json &operand : operands.drop_front())
      total = binary(formula, op, total, of(operand));
    return total;
  }

private:
  static Quantity truth(bool holds) { return Extent(holds); }

  bool holds(const Json &formula) const {
    return std::visit([](auto x) { return !(x == decltype(x)(Extent(0))); }, of(formula));
  }

  static void requireSmall(const Json &formula, double magnitude) {
    if (!(std::abs(magnitude) < largestInteger))
      formula.fail("gives an integer of 2^60 or more");
  }

  Quantity unary(const Json &formula, StringRef op, const Json &operand) const {
    if (op == "not")
      return truth(!holds(operand));
    Quantity x = of(operand);
    Real real = toReal(x);
    if (op == "float")
      return real;
    if (op == "sqrt")
      return real.squareRoot();
    if (!llvm::is_contained({"floor", "ceil", "trunc"}, op))
      formula.fail("\"" + op + "\" is no operator on one operand");
    if (std::holds_alternative<Extent>(x))
      return x;
    requireSmall(formula, real.hint());
    bool roundsUp = op == "ceil" || (op == "trunc" && real < 0.0);
    return roundsUp ? -(real * -1.0).floor() : real.floor();
  }

  static Quantity binary(const Json &formula, StringRef op, Quantity x, Quantity y) {
    if (op == "/")
      return toReal(x) / toReal(y);
    if (op == "**")
      return toReal(x).power(toReal(y));
    auto *a = std::get_if<Extent>(&x), *b = std::get_if<Extent>(&y);
    if (!a || !b)
      return common(formula, op, toReal(x), toReal(y));
    if (op == "//" || op == "%") {
      if (*b == 0)
        formula.fail("divides by zero");
      return op == "%" ? *a % *b : *a / *b;
    }
    if (op == "==" || op == "!=")
      return truth(isEqual(*a, *b) == (op == "=="));
    auto left = double(a->hint()), right = double(b->hint());
    requireSmall(formula, op == "*" ? left * right : std::abs(left) + std::abs(right));
    return common(formula, op, *a, *b);
  }

  /// The operators that integers and floats share.
  template <class T>
  static Quantity common(const Json &formula, StringRef op, T a, T b) {
    if (op == "+" || op == "-" || op == "*")
      return op == "+" ? a + b : op == "-" ? a - b : a * b;
    if (op == "min" || op == "max")
      return op == "min" ? std::min(a, b) : std::max(a, b);
    if (op == "==" || op == "!=")
      return truth((a == b) == (op == "=="));
    if (op == "<" || op == "<=")
      return truth(op == "<" ? a < b : !(b < a));
    formula.fail("\"" + op + "\" is no operator on these operands");
  }

  const SizeValues &sizes;
};

} // namespace

Quantity evaluateFormula(const Json &formula, const SizeValues &sizes) {
  return Evaluator(sizes).of(formula);
}

} // namespace mlir::ssm::importer
