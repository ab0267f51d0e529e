#include "dialect/core/Polynomial.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>
#include <stdexcept>

namespace mlir::ssm {
namespace {

void requireNoOverflow(bool overflowed, int64_t result) {
  if (overflowed || result == INT64_MIN)
    throw std::overflow_error("a formula's coefficient does not fit in 64 bits");
}

} // namespace

Polynomial::Polynomial(const Monomial &monomial, int64_t coefficient) {
  requireNoOverflow(false, coefficient);
  if (coefficient != 0)
    all[monomial] = coefficient;
}

int64_t Polynomial::constant() const {
  return !all.empty() && all.begin()->first.empty() ? all.begin()->second : 0;
}

int64_t Polynomial::content() const {
  int64_t common = 0;
  for (int64_t coefficient : llvm::make_second_range(all))
    common = std::gcd(common, coefficient);
  return common;
}

llvm::SmallVector<Polynomial::Variable> Polynomial::variables() const {
  llvm::SmallVector<Variable> found;
  for (const Monomial &monomial : llvm::make_first_range(all))
    found.append(monomial);
  llvm::sort(found);
  found.erase(llvm::unique(found), found.end());
  return found;
}

Polynomial operator+(Polynomial a, const Polynomial &b) {
  for (const auto &[monomial, coefficient] : b.all) {
    int64_t &sum = a.all[monomial];
    bool overflowed = llvm::AddOverflow(sum, coefficient, sum);
    requireNoOverflow(overflowed, sum);
    if (sum == 0)
      a.all.erase(monomial);
  }
  return a;
}

Polynomial operator*(const Polynomial &a, const Polynomial &b) {
  Polynomial product;
  for (const auto &[left, x] : a.all)
    for (const auto &[right, y] : b.all) {
      Polynomial::Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      int64_t coefficient = 0;
      requireNoOverflow(llvm::MulOverflow(x, y, coefficient), 0);
      product = std::move(product) + Polynomial(both, coefficient);
    }
  return product;
}

std::pair<Polynomial, Polynomial> Polynomial::dividedBy(const Polynomial &divisor) const {
  const auto &[lead, unit] = *divisor.all.rbegin();
  Polynomial quotient, remainder, left = *this;
  while (!left.all.empty()) {
    Monomial monomial = left.all.rbegin()->first, factor;
    if (std::ranges::includes(monomial, lead)) {
      std::ranges::set_difference(monomial, lead, std::back_inserter(factor));
      Polynomial part(factor, left.leadingCoefficient() / unit);
      quotient = std::move(quotient) + part;
      left = left - part * divisor;
    }
    remainder.all.insert(left.all.extract(monomial));
  }
  return {quotient, remainder};
}

Polynomial Polynomial::with(Variable variable, const Polynomial &value) const {
  Polynomial result;
  for (const auto &[monomial, coefficient] : all) {
    Monomial others = monomial;
    llvm::erase(others, variable);
    Polynomial term(others, coefficient);
    for (size_t power = others.size(); power < monomial.size(); ++power)
      term = term * value;
    result = std::move(result) + term;
  }
  return result;
}

} // namespace mlir::ssm
