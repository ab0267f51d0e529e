// Polynomials with integer coefficients. Equal ones have the same terms.
#pragma once

#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <map>

namespace mlir::ssm {

/// Arithmetic throws std::overflow_error if a coefficient leaves int64.
class Polynomial {
public:
  using Variable = uint32_t;
  /// Its variables in ascending order, each as often as its power.
  using Monomial = llvm::SmallVector<Variable, 3>;
  struct ByDegree {
    bool operator()(const Monomial &a, const Monomial &b) const {
      return a.size() != b.size() ? a.size() < b.size() : a < b;
    }
  };
  using Terms = std::map<Monomial, int64_t, ByDegree>;

  Polynomial(int64_t constant = 0) : Polynomial({}, constant) {}
  Polynomial(const Monomial &monomial, int64_t coefficient);
  static Polynomial of(Variable variable) { return {{variable}, 1}; }

  /// No coefficient is zero.
  const Terms &terms() const { return all; }
  bool isConstant() const { return all.empty() || all.rbegin()->first.empty(); }
  int64_t constant() const;
  int64_t leadingCoefficient() const { return all.empty() ? 0 : all.rbegin()->second; }
  /// The greatest common divisor of the coefficients.
  int64_t content() const;
  /// In ascending order.
  llvm::SmallVector<Variable> variables() const;

  friend Polynomial operator+(Polynomial a, const Polynomial &b);
  friend Polynomial operator*(const Polynomial &a, const Polynomial &b);
  friend Polynomial operator-(const Polynomial &a, const Polynomial &b) { return a + b * -1; }
  bool operator==(const Polynomial &other) const { return all == other.all; }
  bool operator<(const Polynomial &other) const { return all < other.all; }

  /// The quotient and the remainder of long division. Coefficients are divided toward zero.
  std::pair<Polynomial, Polynomial> dividedBy(const Polynomial &divisor) const;
  Polynomial with(Variable variable, const Polynomial &value) const;

private:
  Terms all;
};

} // namespace mlir::ssm
