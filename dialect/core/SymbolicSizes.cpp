#include "dialect/core/SymbolicSizes.h"

#include <numeric>

namespace mlir::ssm {

//===-- Formulas ------------------------------------------------------------------------------===//

SymbolicSizes::Step SymbolicSizes::addStep(Kind kind, int64_t a, int64_t b) {
  if (auto known = knownSteps.find({kind, a, b}); known != knownSteps.end())
    return known->second;
  int64_t hint = 0;
  if (kind != Kind::Size && !ssmc::evaluate({kind, a, b}, nullptr, hints.data(), hint))
    throw std::overflow_error("a formula overflows, or divides by zero");
  formulas.push_back({kind, a, b});
  hints.push_back(hint);
  return knownSteps[{kind, a, b}] = formulas.size() - 1;
}

SymbolicSizes::Step SymbolicSizes::stepOf(const Polynomial &polynomial) {
  std::optional<Step> sum;
  for (const auto &[monomial, coefficient] : llvm::reverse(polynomial.terms())) {
    std::optional<Step> term;
    for (Step factor : monomial)
      term = term ? addStep(Kind::Multiply, *term, factor) : factor;
    if (!term || coefficient != 1) {
      Step constant = addStep(Kind::Constant, coefficient);
      term = term ? addStep(Kind::Multiply, *term, constant) : constant;
    }
    sum = sum ? addStep(Kind::Add, *sum, *term) : *term;
  }
  return sum ? *sum : addStep(Kind::Constant, 0);
}

SymbolicSizes::Step SymbolicSizes::stepOf(Extent extent) {
  if (!extent.isSymbolic())
    return addStep(Kind::Constant, extent.stored());
  Entry &entry = table.at(extent.place());
  if (!entry.step)
    entry.step = stepOf(*entry.polynomial);
  return *entry.step;
}

SymbolicSizes::Step SymbolicSizes::stepOf(Real real) {
  return real.isSymbolic() ? real.step()
                           : addStep(Kind::Constant, std::bit_cast<int64_t>(real.stored()));
}

std::vector<int64_t> SymbolicSizes::conditions() {
  std::vector<int64_t> all(trueSteps.begin(), trueSteps.end());
  for (const auto &[primitive, least] : lowerBounds) {
    bool isUpper = primitive.leadingCoefficient() < 0;
    Step value = stepOf(isUpper ? primitive * -1 : primitive);
    Step limit = addStep(Kind::Constant, isUpper ? 1 - least : least - 1);
    all.push_back(isUpper ? addStep(Kind::Less, value, limit) : addStep(Kind::Less, limit, value));
  }
  for (const Polynomial &p : nonZero)
    if (!isKnownNonNegative(p - 1) && !isKnownNonNegative(-1 - p))
      all.push_back(stepOf(p));
  return all;
}

//===-- Arithmetic ----------------------------------------------------------------------------===//

int64_t SymbolicSizes::hintOf(const Polynomial &polynomial) const {
  Polynomial value = polynomial;
  for (Step step : polynomial.variables())
    value = value.with(step, hints[step]);
  return value.constant();
}

Polynomial SymbolicSizes::polynomialOf(Extent extent) const {
  return extent.isSymbolic() ? *table.at(extent.place()).polynomial : extent.stored();
}

Extent SymbolicSizes::intern(const Polynomial &polynomial) {
  if (polynomial.isConstant())
    return polynomial.constant();
  auto known = places.find(polynomial);
  if (known == places.end()) {
    int64_t hint = hintOf(polynomial);
    known = places.emplace(polynomial, table.size()).first;
    table.push_back({&known->first, hint, std::nullopt});
  }
  return Extent::atPlace(known->second);
}

Extent SymbolicSizes::remember(Kind kind, Extent a, Extent b, function_ref<Polynomial()> compute) {
  if (auto known = results.find({unsigned(kind), a, b}); known != results.end())
    return known->second;
  Extent result = intern(compute());
  return results[{unsigned(kind), a, b}] = result;
}

Polynomial SymbolicSizes::variable(Step step) const {
  auto replaced = replacements.find(step);
  return replaced == replacements.end() ? Polynomial::of(step) : replaced->second;
}

Extent SymbolicSizes::size(int64_t number, int64_t hint) {
  Step step = addStep(Kind::Size, number);
  hints[step] = hint;
  return intern(variable(step));
}

Extent SymbolicSizes::add(Extent a, Extent b) {
  return remember(Kind::Add, a, b, [&] { return polynomialOf(a) + polynomialOf(b); });
}

Extent SymbolicSizes::multiply(Extent a, Extent b) {
  return remember(Kind::Multiply, a, b, [&] { return polynomialOf(a) * polynomialOf(b); });
}

/// Brings numerator // divisor to one form, so that PyTorch's spelling of a size and ours agree.
Polynomial SymbolicSizes::quotient(const Polynomial &numerator, int64_t divisor) {
  if (divisor < 0)
    return quotient(numerator * -1, -divisor);
  int64_t offset = llvm::mod(numerator.constant(), divisor);
  auto [whole, rest] = (numerator - offset).dividedBy(divisor);
  if (rest.isConstant())
    return whole;
  if (rest.leadingCoefficient() < 0)
    return whole - quotient(divisor - 1 - offset - rest, divisor);
  if (int64_t common = std::gcd(rest.content(), divisor); common > 1)
    return whole + quotient(rest.dividedBy(common).first + offset / common, divisor / common);
  // (n // a + k) // b = (n + k a) // (a b)
  if (auto inner = quotients.find(rest.variables().front());
      inner != quotients.end() && rest == Polynomial::of(inner->first) &&
      llvm::none_of(inner->second.numerator.variables(),
                    [&](Step step) { return replacements.contains(step); })) {
    Polynomial unit = inner->second.divisor;
    return whole + quotient(inner->second.numerator + unit * offset, (unit * divisor).constant());
  }
  Step step = addStep(Kind::FloorDivide, stepOf(rest + offset), addStep(Kind::Constant, divisor));
  quotients.try_emplace(step, Quotient{rest + offset, divisor});
  if (isKnownNonNegative(rest + offset))
    nonNegative.insert(step);
  return whole + variable(step);
}

Extent SymbolicSizes::floorDivide(Extent a, Extent b) {
  return remember(Kind::FloorDivide, a, b, [&] {
    if (b.hint() == 0)
      throw std::overflow_error("a formula divides by zero");
    if (!b.isSymbolic())
      return quotient(polynomialOf(a), b.stored());
    Polynomial divisor = polynomialOf(b);
    auto [whole, rest] = polynomialOf(a).dividedBy(divisor);
    if (rest == 0 || (isKnownNonNegative(rest) && isKnownNonNegative(divisor - rest - 1)))
      return whole;
    Step step = addStep(Kind::FloorDivide, stepOf(rest), stepOf(b));
    if (isKnownNonNegative(rest) && isKnownNonNegative(divisor))
      nonNegative.insert(step);
    return whole + variable(step);
  });
}

Extent SymbolicSizes::larger(Extent a, Extent b) {
  Polynomial difference = polynomialOf(a) - polynomialOf(b);
  if (isKnownNonNegative(difference))
    return a;
  if (isKnownNonNegative(difference * -1))
    return b;
  Step step = addStep(Kind::Max, stepOf(a), stepOf(b));
  if (isKnownNonNegative(polynomialOf(b)))
    nonNegative.insert(step);
  return intern(variable(step));
}

Extent SymbolicSizes::floor(Real real) {
  return intern(variable(addStep(Kind::Floor, stepOf(real))));
}

//===-- Conditions ----------------------------------------------------------------------------===//

SymbolicSizes::Bound::Bound(const Polynomial &p) : primitive(p - p.constant()) {
  int64_t unit = primitive.content();
  primitive = primitive.dividedBy(unit).first;
  least = llvm::divideCeilSigned(-p.constant(), unit);
}

std::optional<int64_t> SymbolicSizes::leastOf(Step variable) const {
  if (auto known = lowerBounds.find(Polynomial::of(variable)); known != lowerBounds.end())
    return known->second;
  return nonNegative.contains(variable) ? std::optional(0) : std::nullopt;
}

/// A proof only saves a condition that would always hold, so this tries just the common ones.
bool SymbolicSizes::isKnownNonNegative(const Polynomial &p) const {
  constexpr int mostQuotients = 3;
  try {
    return provesNonNegative(p, mostQuotients);
  } catch (const std::overflow_error &) {
    return false;
  }
}

/// It may replace `depth` quotients by their bounds.
bool SymbolicSizes::provesNonNegative(const Polynomial &p, int depth) const {
  if (p.isConstant())
    return p.constant() >= 0;
  Bound bound(p);
  if (auto known = lowerBounds.find(bound.primitive);
      known != lowerBounds.end() && known->second >= bound.least)
    return true;

  // With each variable counted from its least value, no term may be negative.
  Polynomial shifted = p;
  bool bounded = llvm::all_of(p.variables(), [&](Step step) {
    std::optional<int64_t> least = leastOf(step);
    shifted = shifted.with(step, Polynomial::of(step) + least.value_or(0));
    return least.has_value();
  });
  if (bounded && llvm::all_of(shifted.terms(), [](const auto &term) { return term.second > 0; }))
    return true;

  // If p = slope (n // d) + rest, then d (n // d) lies between n - (d - 1) and n.
  Step last = p.variables().back();
  auto divided = quotients.find(last);
  if (depth == 0 || divided == quotients.end())
    return false;
  const auto &[numerator, divisor] = divided->second;
  auto [slope, rest] = p.dividedBy(Polynomial::of(last));
  if (llvm::is_contained(slope.variables(), last))
    return false;
  bool rises = isKnownNonNegative(slope);
  return (rises || isKnownNonNegative(slope * -1)) &&
         provesNonNegative(slope * (numerator - (rises ? divisor - 1 : 0)) + rest * divisor +
                               (divisor - 1),
                           depth - 1);
}

void SymbolicSizes::assumeNonNegative(const Polynomial &p) {
  if (isKnownNonNegative(p))
    return;
  if (hintOf(p) == 0 && isKnownNonNegative(p * -1))
    merge(p, /*fixesExtent=*/false);
  Bound bound(p);
  lowerBounds[bound.primitive] = bound.least;
}

bool SymbolicSizes::isLess(Extent a, Extent b) {
  bool less = a.hint() < b.hint();
  remember(Kind::Less, a, b, [&] {
    Polynomial difference = polynomialOf(a) - polynomialOf(b);
    assumeNonNegative(less ? -1 - difference : difference);
    return Polynomial();
  });
  return less;
}

bool SymbolicSizes::isEqual(Extent a, Extent b) {
  if (a.stored() == b.stored())
    return true;
  remember(Kind::Equal, a, b, [&] {
    Polynomial difference = polynomialOf(a) - polynomialOf(b);
    if (a.hint() == b.hint())
      merge(difference, /*fixesExtent=*/false);
    Polynomial positive = a.hint() > b.hint() ? difference : difference * -1;
    if (isKnownNonNegative(positive))
      assumeNonNegative(positive - 1);
    else if (positive.constant() % (positive - positive.constant()).content() == 0)
      nonZero.insert(positive);
    return Polynomial();
  });
  return false;
}

void SymbolicSizes::fix(Extent extent) {
  merge(polynomialOf(extent) - extent.hint(), /*fixesExtent=*/true);
}

bool SymbolicSizes::holds(Step comparison) {
  bool answer = hints[comparison] != 0;
  trueSteps.insert(answer ? comparison
                          : addStep(Kind::Equal, comparison, addStep(Kind::Constant, 0)));
  return answer;
}

/// Solves `zero` = 0 for the first variable that allows it, or else fixes one at its hint.
void SymbolicSizes::merge(const Polynomial &zero, bool fixesExtent) {
  Polynomial primitive = zero.dividedBy(zero.content()).first;
  Step solved = zero.variables().back();
  Polynomial value = hints[solved];
  for (SmallVector<Step> steps = zero.variables(); Step step : llvm::reverse(steps))
    if (auto [slope, rest] = primitive.dividedBy(Polynomial::of(step)); slope == 1 || slope == -1) {
      solved = step;
      value = rest * slope * -1;
    }
  trueSteps.insert(addStep(Kind::Equal, solved, stepOf(value)));
  for (Polynomial &earlier : llvm::make_second_range(replacements))
    earlier = earlier.with(solved, value);
  replacements[solved] = value;
  results.clear();
  throw ExtentsMerged{fixesExtent, ""};
}

} // namespace mlir::ssm
