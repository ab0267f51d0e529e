#include "tools/driver/support/Formulas.h"

#include "runtime/core/Failure.h"
#include "runtime/core/Tensor.h"

#include <set>

namespace ssmc {

std::vector<int64_t> stepsNeededBy(llvm::ArrayRef<Formula> formulas, int64_t step) {
  std::set<int64_t> needed;
  for (std::vector<int64_t> unread{step}; !unread.empty();) {
    const int64_t index = unread.back();
    unread.pop_back();
    const Formula &formula = formulas[index];
    if (needed.insert(index).second)
      llvm::append_range(unread,
                         llvm::ArrayRef({formula.a, formula.b}).take_front(formula.operandCount()));
  }
  return {needed.begin(), needed.end()};
}

std::vector<int64_t> sizesReadBy(llvm::ArrayRef<Formula> formulas, int64_t step) {
  std::set<int64_t> sizes;
  for (const int64_t index : stepsNeededBy(formulas, step))
    if (formulas[index].kind == Formula::Kind::Size)
      sizes.insert(formulas[index].a);
  return {sizes.begin(), sizes.end()};
}

std::optional<int64_t> valueAt(llvm::ArrayRef<Formula> formulas, Number number,
                               llvm::ArrayRef<int64_t> sizes) {
  if (number.formula < 0)
    return number.value;
  std::vector<int64_t> values(number.formula + 1);
  for (const int64_t index : stepsNeededBy(formulas, number.formula))
    if (!evaluate(formulas[index], sizes.data(), values.data(), values[index]))
      return std::nullopt;
  return values.back();
}

void fixSizes(Program &program) {
  forEachNumber(program, [](auto &number) { number.formula = -1; });
  program.sizes.clear();
  program.formulas.clear();
  program.conditions.clear();
  program.fixedBy.clear();
}

int64_t Arithmetic::append(Formula step) {
  const auto [known, isNew] = appended.try_emplace({step.kind, step.a, step.b}, formulas.size());
  if (isNew)
    formulas.push_back(step);
  return known->second;
}

Number Arithmetic::apply(Formula::Kind kind, Number a, Number b) {
  Number result;
  const int64_t operands[] = {a.value, b.value};
  if (!evaluate({kind, 0, 1}, nullptr, operands, result.value))
    throw Failure("ssmc", "the memory that a call needs is too large for a 64-bit integer");
  if (a.formula >= 0 || b.formula >= 0) {
    const auto stepOf = [&](Number number) {
      return number.formula >= 0 ? number.formula : append({Formula::Kind::Constant, number.value});
    };
    result.formula = append({kind, stepOf(a), stepOf(b)});
  }
  return result;
}

Number Arithmetic::add(Number a, Number b) {
  return a == Number{0} ? b : b == Number{0} ? a : apply(Formula::Kind::Add, a, b);
}

Number Arithmetic::multiply(Number a, Number b) {
  return a == Number{1} ? b : b == Number{1} ? a : apply(Formula::Kind::Multiply, a, b);
}

Number Arithmetic::roundUp(Number a, int64_t unit) {
  return multiply(apply(Formula::Kind::FloorDivide, add(a, {unit - 1}), {unit}), {unit});
}

Number Arithmetic::bytesOf(const Argument &argument) {
  if (llvm::is_contained(argument.shape, Number{0}))
    return {0};
  Number elements{1};
  for (const auto &[size, stride] : llvm::zip_equal(argument.shape, argument.strides))
    elements = add(elements, multiply(add(size, {-1}), stride));
  return multiply(elements, {int64_t(runtime::dtypeNamed(argument.dtype).bytes)});
}

} // namespace ssmc
