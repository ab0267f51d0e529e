// Instantiates what ODS generates, including the rules written in ops/pointwise/Ops.td.

#include "dialect/Ops.h"

#include "common/random.h"

namespace mlir::ssm {
namespace {

template <bool TakesComplex, class Meaning>
Elements mapElements(Operation *op, Operands operands, Meaning meaning) {
  auto run = [&](auto view) {
    auto at = [&](size_t operand, size_t i) {
      return view(operand < operands.size() ? operands[operand][i] : Scalar());
    };
    Elements result(countOf(op->getResult(0)));
    for (size_t i = 0; i < result.size(); ++i)
      result[i] = meaning(at(0, i), at(1, i), at(2, i));
    return result;
  };
  if constexpr (TakesComplex)
    if (llvm::any_of(op->getOperands(), isComplex))
      return run([](Scalar x) { return x; });
  return run([](Scalar x) { return x.real(); });
}

/// Up to three operands, then the result.
std::array<Term, 4> termsOf(Operation *op, const Term &g) {
  std::array<Term, 4> terms;
  for (auto [term, operand] : llvm::zip(terms, op->getOperands()))
    term = g.site(operand);
  terms.back() = g.site(op->getResult(0));
  return terms;
}

double expm1Of(double x) { return std::expm1(x); }
Scalar expm1Of(Scalar z) {
  return std::abs(z) < 1 ? 2.0 * std::exp(z / 2.0) * std::sinh(z / 2.0) : std::exp(z) - 1.0;
}

} // namespace

ArrayRef<const Family *> families() {
  static constexpr std::array all{
#define SSM_FAMILY(name) &name##Family,
#include "SsmFamilies.inc"
#undef SSM_FAMILY
  };
  return all;
}

void SsmDialect::getCanonicalizationPatterns(RewritePatternSet &patterns) const {
  for (const Family *family : families())
    if (family->addCanonicalPatterns)
      family->addCanonicalPatterns(patterns);
}

LogicalResult SsmDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned index,
                                                   NamedAttribute attribute) {
  return verifyPort(op, cast<FunctionOpInterface>(op).getArgumentTypes()[index], attribute);
}

LogicalResult SsmDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned index,
                                                      NamedAttribute attribute) {
  return verifyPort(op, cast<FunctionOpInterface>(op).getResultTypes()[index], attribute);
}

void SsmDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "SsmOps.cpp.inc"
      >();
  for (const Family *family : families())
    if (family->attachInterfaces)
      family->attachInterfaces(*getContext());
}

} // namespace mlir::ssm

using namespace mlir;
using namespace mlir::ssm;

#include "LaunchInterfaces.cpp.inc"
#include "SsmDialect.cpp.inc"
#include "SsmEnums.cpp.inc"
#include "SsmInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "SsmOps.cpp.inc"
