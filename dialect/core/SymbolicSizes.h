// What the symbolic extents of one compilation stand for, and what it has assumed about them.
#pragma once

#include "dialect/core/Extent.h"
#include "dialect/core/Polynomial.h"
#include "runtime/include/ssmc/formulas.h"

#include <set>

namespace mlir::ssm {

/// Thrown when two extents are found to be equal by a new condition. Types that hold them differ,
/// so the compilation must start again. From then on they are one extent.
struct ExtentsMerged {
  bool fixesExtent;  ///< Whether the cause was a conversion to a number.
  std::string cause; ///< The op or the pass, which whoever knows it fills in.
};

/// While one exists, it is that of its thread's extents. The variables of its polynomials are steps
/// of formulas: the sizes, and results that no polynomial gives, such as quotients.
class SymbolicSizes {
public:
  using Step = Polynomial::Variable;
  using Kind = ssmc::Formula::Kind;

  SymbolicSizes() : outer(std::exchange(innermost, this)) {}
  ~SymbolicSizes() { innermost = outer; }
  SymbolicSizes(const SymbolicSizes &) = delete;
  static SymbolicSizes *current() { return innermost; }

  /// The call's size of this number.
  Extent size(int64_t number, int64_t hint);

  /// The steps of all formulas so far, and the hint of each.
  ArrayRef<ssmc::Formula> steps() const { return formulas; }
  int64_t hintOf(Step step) const { return hints[step]; }
  Step stepOf(Extent extent);
  Step stepOf(Real real);
  /// Throws std::overflow_error if the step has no value at the hints.
  Step addStep(Kind kind, int64_t a, int64_t b = 0);
  /// The steps that are not zero wherever all that has been assumed holds.
  std::vector<int64_t> conditions();

  // Extent.h describes what these mean.

  int64_t hintOf(Extent extent) const { return table.at(extent.place()).hint; }
  Polynomial polynomialOf(Extent extent) const;
  Extent add(Extent a, Extent b);
  Extent multiply(Extent a, Extent b);
  Extent floorDivide(Extent a, Extent b);
  Extent larger(Extent a, Extent b);
  Extent floor(Real real);
  bool isLess(Extent a, Extent b);
  bool isEqual(Extent a, Extent b);
  [[noreturn]] void fix(Extent extent);
  /// The hint of a comparison's step, which becomes a condition.
  bool holds(Step comparison);

private:
  struct Entry {
    const Polynomial *polynomial;
    int64_t hint;
    std::optional<Step> step;
  };

  /// A variable that is numerator // divisor.
  struct Quotient {
    Polynomial numerator;
    int64_t divisor;
  };

  /// A polynomial p >= 0, as `primitive` >= `least`, so that bounds on one quantity share a key.
  struct Bound {
    explicit Bound(const Polynomial &p);
    Polynomial primitive;
    int64_t least;
  };

  Extent intern(const Polynomial &polynomial);
  Extent remember(Kind kind, Extent a, Extent b, function_ref<Polynomial()> compute);
  Step stepOf(const Polynomial &polynomial);
  int64_t hintOf(const Polynomial &polynomial) const;
  Polynomial variable(Step step) const;
  Polynomial quotient(const Polynomial &numerator, int64_t divisor);

  std::optional<int64_t> leastOf(Step variable) const;
  bool isKnownNonNegative(const Polynomial &p) const;
  bool provesNonNegative(const Polynomial &p, int depth) const;
  void assumeNonNegative(const Polynomial &p);
  [[noreturn]] void merge(const Polynomial &zero, bool fixesExtent);

  static inline thread_local SymbolicSizes *innermost = nullptr;
  SymbolicSizes *outer;

  std::vector<ssmc::Formula> formulas;
  std::vector<int64_t> hints;
  std::map<std::tuple<Kind, int64_t, int64_t>, Step> knownSteps;

  std::vector<Entry> table;
  std::map<Polynomial, uint32_t> places;
  DenseMap<std::tuple<unsigned, Extent, Extent>, Extent> results;
  std::map<Step, Quotient> quotients;
  DenseSet<Step> nonNegative; ///< The variables that are known never to be negative.

  // What has been assumed.
  std::map<Polynomial, int64_t> lowerBounds;
  std::set<Polynomial> nonZero;
  std::set<Step> trueSteps;
  /// What stands for a variable that an equality has removed.
  std::map<Step, Polynomial> replacements;
};

} // namespace mlir::ssm
