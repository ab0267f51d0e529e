// Gives each op the cheapest of the algorithms that the families offer for it. It runs before
// differentiate, because two algorithms may have different derivatives and save different values.

#include "passes/Passes.h"
#include "passes/Simplify.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_CHOOSE
#include "SsmPasses.h.inc"

namespace {

/// The end of the remark that names the chosen algorithm. The algorithms are sorted by cost.
std::string reasonFor(const Algorithm &chosen, const Choice &choice) {
  if (chosen.picoseconds == 0)
    return choice.obstacle.empty() ? "" : ", because " + choice.obstacle.str();
  if (choice.algorithms.size() == 1)
    return " (no other algorithm applies)";
  std::string text = &chosen == choice.algorithms.begin() ? " (" : " (as asked; ";
  text += choice.target == ssmc::Target::Cuda ? "counted" : "fitted";
  text += " cost in ps an element:";
  for (const Algorithm &algorithm : choice.algorithms)
    text += llvm::formatv(" {0} {1:F0},", algorithm.name, algorithm.picoseconds);
  text.back() = ')';
  return text;
}

/// cumsum(select(holds, 0, NaN))  ->  NaN from the first place where `holds` does not
///
/// A minimum runs on vectors, where a running sum goes one element at a time.
void replaceSumOfNans(CumulativeOp scan) {
  auto terms = scan.getSource().getDefiningOp<SelectOp>();
  if (!terms || scan.getCombine() != Combine::Sum || isComplex(scan) || !isZero(terms.getB()) ||
      !std::isnan(constantOf(terms.getC()).value_or(0).real()))
    return;
  OpBuilder builder(scan);
  Term holds = OpSite(builder, scan.getLoc())(terms.getA());
  scan.replaceAllUsesWith(Value(nanAfterFailure(holds, scan.getAxis(), elementOf(scan))));
}

struct Choose : impl::ChooseBase<Choose> {
  using ChooseBase::ChooseBase;

  LogicalResult run(ModuleOp module) override {
    module.walk(replaceSumOfNans);
    module.walk([&](Operation *op) { choose(op); });
    simplify(module);
    return success();
  }

  void choose(Operation *op) {
    Choice choice{{target, sm}, decompose};
    for (const Family *family : families())
      if (family->offerAlgorithms)
        family->offerAlgorithms(op, choice);
    if (choice.algorithms.empty())
      return;
    llvm::stable_sort(choice.algorithms, [](const Algorithm &a, const Algorithm &b) {
      return a.picoseconds < b.picoseconds;
    });
    auto *asked =
        llvm::find_if(choice.algorithms, [&](const Algorithm &a) { return a.name == preferred; });
    const Algorithm &chosen = asked == choice.algorithms.end() ? choice.algorithms[0] : *asked;
    emitRemark(op->getLoc()) << raisedRemark << choice.subject << " runs as " << chosen.name
                             << reasonFor(chosen, choice);

    IRRewriter builder(op);
    if (SmallVector<Term> results = chosen.build({builder, op->getLoc()}); !results.empty())
      builder.replaceOp(op, llvm::to_vector_of<Value>(results));
  }
};

} // namespace
} // namespace mlir::ssm
