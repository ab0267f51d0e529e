// Gives each op the cheapest of the algorithms that the families offer for it, unless trials on a
// device say otherwise. It runs before differentiate, because two algorithms may have different
// derivatives and save different values.

#include "dialect/core/Sampler.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_CHOOSE
#include "SsmPasses.h.inc"

namespace {

/// The end of the remark that names the chosen algorithm. The algorithms are sorted by cost.
std::string reasonFor(const Algorithm &chosen, const Choice &choice) {
  if (chosen.needsTrial)
    return " (as asked)";
  if (chosen.picoseconds == 0)
    return choice.obstacle.empty() ? "" : ", because " + choice.obstacle.str();
  if (choice.algorithms.size() == 1)
    return " (no other algorithm applies)";
  std::string text = &chosen == choice.algorithms.begin() ? " (" : " (as asked; ";
  text += choice.target == ssmc::Target::Cuda ? "counted" : "fitted";
  text += " cost in ps an element:";
  for (const Algorithm &algorithm : choice.algorithms)
    if (!algorithm.needsTrial)
      text += llvm::formatv(" {0} {1:F0},", algorithm.name, algorithm.picoseconds);
  text.back() = ')';
  return text;
}

/// The algorithms whose estimates are too close to rely on, if the op takes long enough to repay
/// their trials. The GPU's estimates have never been measured.
std::vector<std::string> rivalsFor(Operation *op, const Choice &choice) {
  bool onGpu = choice.target == ssmc::Target::Cuda;
  double least = choice.algorithms[0].picoseconds, doubt = onGpu ? 4 : 1.5;
  std::vector<std::string> names;
  for (const Algorithm &algorithm : choice.algorithms)
    if (names.empty() ||
        (algorithm.needsTrial ? algorithm.isWorthTiming
                              : least > 0 && algorithm.picoseconds <= least * doubt))
      names.push_back(algorithm.name);
  if (names.size() == 1)
    return {};
  double picoseconds =
      (least > 0 ? least : choice.roughPicoseconds) * double(countOf(op->getResult(0)).hint());
  return picoseconds < (onGpu ? 1e7 : 1e10) ? std::vector<std::string>() : names;
}

/// A module in which the choice's sample is forward.
std::string sampleText(Operation *op, const Choice &choice, bool isSmall) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(op->getLoc());
  for (StringRef name : {autocastAttribute, tf32Attribute})
    if (Attribute value = op->getParentOfType<ModuleOp>()->getAttr(name))
      (*module)->setAttr(name, value);
  OpBuilder builder = OpBuilder::atBlockEnd(module->getBody());
  func::FuncOp function = createFunction(builder, op->getLoc(), "forward");
  builder.setInsertionPointToStart(&function.front());
  Sampler sampler(function, {builder, op->getLoc()}, choice.target, isSmall);
  for (auto [index, y] : llvm::enumerate(choice.sample(sampler)))
    addResult(function, y, Port::dense(Role::Output, "y" + std::to_string(index), y.shape()));
  std::string text;
  llvm::raw_string_ostream(text) << *module;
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

  ssmc::Tuning tuning;
  std::vector<ssmc::Problem> *problems = nullptr;

  LogicalResult run(ModuleOp module) override {
    module.walk(replaceSumOfNans);
    module.walk([&](Operation *op) { choose(op); });
    simplify(module);
    return success();
  }

  void choose(Operation *op) {
    Choice choice{{target, sm, isHopper}, decompose};
    for (const Family *family : families())
      if (family->offerAlgorithms)
        family->offerAlgorithms(op, choice);
    if (choice.algorithms.empty())
      return;
    llvm::stable_sort(choice.algorithms, [](const Algorithm &a, const Algorithm &b) {
      return std::pair(a.needsTrial, a.picoseconds) < std::pair(b.needsTrial, b.picoseconds);
    });
    bool canBeTried = choice.sample && choice.algorithms.size() > 1;
    const ssmc::Trials &trials = tuning[canBeTried ? choice.sizeClass : ""];
    std::string reason, usual = choice.algorithms.front().name;
    llvm::erase_if(choice.algorithms, [&](const Algorithm &each) {
      bool failed = each.name != choice.plain && trials.hasFailed(each.name);
      if (failed)
        reason = ", because a trial of " + each.name + " failed on the device";
      return failed;
    });

    auto named = [&](StringRef name) {
      return llvm::find_if(choice.algorithms, [&](const Algorithm &a) { return a.name == name; });
    };
    Algorithm *chosen = named(preferred);
    std::vector<std::string> rivals;
    if (chosen == choice.algorithms.end()) {
      rivals = canBeTried ? rivalsFor(op, choice) : rivals;
      chosen = rivals.empty() ? choice.algorithms.begin() : named(trials.fastest(rivals));
      if (chosen != choice.algorithms.begin())
        reason = llvm::formatv(" (timed {0:F1} times as fast as {1})",
                               trials.seconds.at(rivals[0]) / trials.seconds.at(chosen->name),
                               rivals[0]);
    }
    if (!choice.isCommon || chosen->name != usual)
      emitRemark(op->getLoc()) << raisedRemark << choice.subject << " runs as " << chosen->name
                               << (reason.empty() ? reasonFor(*chosen, choice) : reason);
    if (problems && canBeTried)
      list(op, choice, *chosen, rivals);

    IRRewriter builder(op);
    if (SmallVector<Term> results = chosen->build({builder, op->getLoc()}); !results.empty())
      builder.replaceOp(op, llvm::to_vector_of<Value>(results));
  }

  void list(Operation *op, const Choice &choice, const Algorithm &chosen,
            const std::vector<std::string> &rivals) const {
    if (llvm::none_of(*problems, [&](const ssmc::Problem &each) {
          return each.sizeClass == choice.sizeClass && each.chosen == chosen.name &&
                 each.rivals == rivals;
        }))
      problems->push_back({choice.sizeClass, Origin::of(op->getLoc()).place(), chosen.name,
                           choice.plain.str(), rivals, sampleText(op, choice, /*isSmall=*/true),
                           rivals.empty() ? "" : sampleText(op, choice, /*isSmall=*/false),
                           chosen.kernel.str()});
  }
};

} // namespace

std::unique_ptr<Pass> createChoose(ChooseOptions options, const ssmc::Tuning &tuning,
                                   std::vector<ssmc::Problem> *problems) {
  auto pass = std::make_unique<Choose>(std::move(options));
  pass->tuning = tuning;
  pass->problems = problems;
  return pass;
}

} // namespace mlir::ssm
