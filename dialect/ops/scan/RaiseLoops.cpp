// Finds the loops whose step is  h' = a h + b + c sum(w h),  with coefficients that do not depend
// on h. Without the last term that is an ssm.linear_scan, and with it an ssm.feedback_scan.

#include "dialect/ops/Match.h"
#include "dialect/ops/control/Activity.h"
#include "dialect/ops/loop/Distribution.h"
#include "dialect/ops/scan/Raise.h"

namespace mlir::ssm {
namespace {

/// a h + b + c sum(w h), with each coefficient in the state's shape. A null coefficient is zero.
struct Affine {
  Term a, b, c;
};

/// Writes a step's values as affine functions of its one carry, from the next carry backwards.
class Linearity {
public:
  /// `copies` holds a copy of each value of the body that does not depend on the carry.
  Linearity(OpSite site, Value state, const DenseSet<Value> &dependent, const IRMapping &copies,
            Type element)
      : site(site), state(state), dependent(dependent), copies(copies), element(element) {}

  std::optional<Affine> of(const Embedded &x) {
    if (!dependent.contains(x.value))
      return Affine{.b = coefficient(x)};
    if (x.value == state && x == Embedded(state))
      return Affine{.a = site.constant(shapeOf(state), element, 1)};
    for (auto &[seen, form] : known)
      if (seen == x)
        return form;
    std::optional<Affine> form = x.value == state ? std::nullopt : ofOp(x);
    if (form)
      known.emplace_back(x, *form);
    else if (!obstacle)
      obstacle = x.value;
    return form;
  }

  /// If no gradient leaves the step, as under no_grad, it is enough to detach the initial state.
  bool ignoresDetach = false;
  /// The innermost value that is not affine.
  Value obstacle;
  Term w;
  int64_t summed = -1;
  /// Whether `a` is a sum, as in h + z (x - h). Rounding it would then bias every step alike.
  bool addsDecays = false;

private:
  Term plain(const Embedded &x) const {
    return Embedded(copies.lookup(x.value), x.axes)
        .arranged(site, allAxes(rankOf(state)), shapeOf(state));
  }
  Term coefficient(const Embedded &x) const { return plain(x).to(element); }

  static Affine mapped(const Affine &x, function_ref<Term(Term)> f) {
    return {x.a ? f(x.a) : x.a, x.b ? f(x.b) : x.b, x.c ? f(x.c) : x.c};
  }
  static Affine merged(const Affine &x, const Affine &y, function_ref<Term(Term, Term)> f) {
    auto both = [&](Term p, Term q) { return p || q ? f(p, q) : Term(); };
    return {both(x.a, y.a), both(x.b, y.b), both(x.c, y.c)};
  }

  std::optional<Affine> ofOp(const Embedded &x) {
    Operation *op = x.value.getDefiningOp();
    site.location = op->getLoc();
    if (isa<SumOp, ContractOp>(op))
      return ofSum(x);
    if (isa<DetachOp>(op) && ignoresDetach)
      return of(x.operand(0));
    if (!isa<AddOp, SubOp, NegOp, MulOp, DivOp, SelectOp, ConvertOp, CopyOp>(op) ||
        !isInexact(elementOf(op->getOperands().back())) || !isInexact(elementOf(x.value)))
      return std::nullopt;
    auto isFree = [&](unsigned operand) { return !dependent.contains(op->getOperand(operand)); };
    if (isa<MulOp, DivOp>(op)) {
      unsigned free = isa<MulOp>(op) && isFree(0) ? 0 : 1;
      std::optional<Affine> form = of(x.operand(1 - free));
      if (!form || !isFree(free))
        return std::nullopt;
      Term factor = coefficient(x.operand(free));
      factor = isa<DivOp>(op) ? 1 / factor : factor;
      return mapped(*form, [&](Term term) { return term * factor; });
    }
    std::optional<Affine> last = of(x.operand(op->getNumOperands() - 1));
    if (last && isa<NegOp, SubOp>(op))
      last = mapped(*last, [](Term term) { return term * -1; });
    if (!last || op->getNumOperands() == 1)
      return last;
    std::optional<Affine> first = of(x.operand(op->getNumOperands() - 2));
    if (!first || (isa<SelectOp>(op) && !isFree(0)))
      return std::nullopt;
    if (isa<SelectOp>(op))
      return merged(*first, *last, [&](Term p, Term q) {
        return select(plain(x.operand(0)), p ? p : q.like(0), q ? q : p.like(0));
      });
    addsDecays |= first->a && last->a;
    return merged(*first, *last, [](Term p, Term q) { return p && q ? p + q : p ? p : q; });
  }

  /// The one sum that a step may have runs along the axis of the state that its result lacks.
  std::optional<Affine> ofSum(const Embedded &x) {
    Axes missing = llvm::filter_to_vector(allAxes(rankOf(state)), [&](int64_t axis) {
      return shapeOf(state)[axis] > 1 && !x.variesAlong(axis);
    });
    if (summed >= 0 || missing.size() != 1)
      return std::nullopt;
    summed = missing[0];
    std::optional<Affine> terms;
    if (auto sum = x.as<SumOp>(); sum && sum.getAxes().size() == 1) {
      terms = ofSummed(sum.getSource(), replaced(x.axes, sum.getAxes()[0], 0, summed));
    } else if (auto product = x.as<ContractOp>();
               product && product.labelSizes().size() == x.axes.size() + 1) {
      unsigned free = dependent.contains(product.getLhs());
      Axes axes = replaced(x.axes, rankOf(product), 0, summed);
      terms = ofSummed(product.getOperand(1 - free), picked(axes, product.labelsOf(1 - free)));
      if (!terms || dependent.contains(product.getOperand(free)))
        return std::nullopt;
      Term factor = coefficient({product.getOperand(free), picked(axes, product.labelsOf(free))});
      terms = mapped(*terms, [&](Term term) { return term * factor; });
    }
    if (!terms)
      return std::nullopt;
    w = terms->a;
    return Affine{.b = terms->b ? terms->b.sum(summed).spread(summed, shapeOf(state)) : Term(),
                  .c = w.like(1)};
  }

  std::optional<Affine> ofSummed(Value terms, ArrayRef<int64_t> axes) {
    int64_t own = positionOf(axes, summed);
    if (own < 0 || shapeOf(terms)[own] != shapeOf(state)[summed])
      return std::nullopt;
    return of({terms, axes});
  }

  OpSite site;
  Value state;
  const DenseSet<Value> &dependent;
  const IRMapping &copies;
  Type element;
  SmallVector<std::pair<Embedded, Affine>> known;
};

/// The coefficients of a loop for all steps: a and b, and for a feedback scan c and w.
struct Coefficients {
  LoopOp loop; ///< It has no carry, and gives them as its outputs.
  Value obstacle;
  int64_t summed;
  bool addsDecays;
};

DenseSet<Value> dependingOnCarries(LoopOp loop) {
  DenseSet<Value> dependent(llvm::from_range, loop.carried());
  for (Operation &op : loop.getBody()->without_terminator())
    if (llvm::any_of(inputsOf(&op), [&](Value input) { return dependent.contains(input); }))
      dependent.insert_range(op.getResults());
  return dependent;
}

/// Whether the step detaches something, and leaves the next state with no gradient path.
bool isUntracked(LoopOp loop) {
  auto function = dyn_cast<func::FuncOp>(loop->getParentOp());
  if (!function || loop.getOps<DetachOp>().empty())
    return false;
  Activity activity(function);
  for (Operation &op : llvm::make_range(function.front().begin(), loop->getIterator()))
    activity.visit(&op);
  return !activity.inside(loop).has(loop.yielded()[0]);
}

Coefficients coefficientsOf(OpSite site, LoopOp loop, Type element, bool untracked) {
  DenseSet<Value> dependent = dependingOnCarries(loop);
  Coefficients found{};
  auto step = [&](ArrayRef<Term>, ArrayRef<Term> sliced) -> SmallVector<Term> {
    IRMapping copies =
        copyStep(site, loop, site(loop.getInitial()), sliced, site(loop.getInvariants()));
    Linearity linearity(site, loop.carried()[0], dependent, copies, element);
    linearity.ignoresDetach = untracked;
    std::optional<Affine> form = linearity.of(Embedded(loop.yielded()[0]));
    found = {{}, linearity.obstacle, linearity.summed, linearity.addsDecays};
    if (!form)
      return {};
    Term zero = site.constant(shapeOf(loop.carried()[0]), element, 0);
    SmallVector<Term> terms{form->a ? form->a : zero, form->b ? form->b : zero};
    if (form->c)
      terms.append({form->c, linearity.w});
    return terms;
  };
  LoopOp built = buildLoop(site, {}, site(loop.getSequences()), loop.length(), false, step);
  found.loop = built;
  return found;
}

void reportObstacle(LoopOp loop, Value obstacle, StringRef problem) {
  Origin origin = Origin::of(obstacle.getLoc());
  StringRef op = origin.opName();
  if (op.empty())
    op = obstacle.getDefiningOp()->getName().stripDialect();
  report(loop, "runs step by step, because " + op + " at " + origin.place() + " " + problem);
}

/// Says why a loop is no scan. An op that is not linear is the most useful reason to give.
void reportStepwise(LoopOp loop, Value obstacle) {
  DenseSet<Value> dependent = dependingOnCarries(loop);
  for (Operation &op : loop.getBody()->without_terminator()) {
    auto count = llvm::count_if(op.getOperands(), [&](Value x) { return dependent.contains(x); });
    bool linear = isa<AddOp, SubOp, SelectOp, Reindexing>(op) || op.hasTrait<RealLinear>() ||
                  (count == 1 && isa<MulOp, ContractOp, ShortConvOp>(op)) ||
                  (isa<DivOp>(op) && !dependent.contains(op.getOperand(1)));
    if (count > 0 && !linear)
      return reportObstacle(loop, op.getResult(0),
                            isa<LoopOp>(op) ? "lies within it" : "is not linear in the state");
  }
  if (loop.carries() == 0)
    reportObstacle(loop, loop.yielded()[0], "cannot take all steps at once");
  else if (loop.carries() > 1)
    report(loop,
           "runs step by step, because " + Twine(loop.carries()) + " states depend on each other");
  else if (!isInexact(elementOf(loop.getInitial()[0])))
    report(loop, "runs step by step, because its state holds integers");
  else if (isa_and_present<DetachOp, GraftOp>(obstacle.getDefiningOp()))
    reportObstacle(loop, obstacle, "cuts the state's gradient");
  else
    reportObstacle(loop, obstacle.getDefiningOp() ? obstacle : loop.yielded()[0],
                   "mixes the state's elements");
}

/// Whether the loop only adds terms up, and nothing reads the sums on the way.
bool isPlainSum(LoopOp loop, LoopOp coefficients) {
  auto isLast = [&](Operation *user) {
    auto slice = dyn_cast<SliceOp>(user);
    return isOpTriviallyDead(user) ||
           (slice && slice.getAxis() == 0 && slice.count() == 1 &&
            slice.first() == (loop.getReverse() ? Extent(0) : loop.length()));
  };
  return coefficients.getNumResults() == 2 && constantOf(coefficients.yielded()[0]) == Scalar(1) &&
         loop.getResults().drop_front().use_empty() &&
         llvm::all_of(loop.getResult(0).getUsers(), isLast);
}

void raiseToSum(LoopOp loop, LoopOp coefficients, bool untracked) {
  report(loop, "only adds its steps up, and becomes a sum");
  OpBuilder builder(loop);
  Term terms = Distribution(builder, coefficients).total(1);
  Term initial = OpSite(builder, loop.getLoc())(loop.getInitial()[0]);
  initial = untracked ? detach(initial) : initial;
  Term total = (initial.to(terms.element()) + terms).to(initial.element());
  loop.getResult(0).replaceAllUsesWith(total.broadcast(shapeOf(loop.getResult(0))));
  loop.erase();
  coefficients.erase();
}

void raiseToScan(LoopOp loop) {
  if (loop.carries() != 1 || !isInexact(elementOf(loop.getInitial()[0])))
    return reportStepwise(loop, {});
  OpBuilder builder(loop);
  OpSite site(builder, loop.getLoc());
  Term initial = site(loop.getInitial()[0]);
  bool untracked = isUntracked(loop);
  Coefficients found = coefficientsOf(site, loop, accumulatorType(initial.element()), untracked);
  if (found.obstacle) {
    found.loop.erase();
    return reportStepwise(loop, found.obstacle);
  }
  if (isPlainSum(loop, found.loop))
    return raiseToSum(loop, found.loop, untracked);
  if (found.addsDecays) {
    found.loop.erase();
    Type wide = builder.getF64Type();
    found =
        coefficientsOf(site, loop, isComplex(initial) ? ComplexType::get(wide) : wide, untracked);
  }

  SmallVector<Term> x = site(found.loop.getResults());
  Term start = (untracked ? detach(initial) : initial).to(x[0].element());
  Term states = x.size() == 2 ? site.infer<LinearScanOp>(x[0], x[1], start, 0, loop.getReverse())
                              : site.infer<FeedbackScanOp>(x[0], x[1], x[2], x[3], start,
                                                           found.summed + 1, loop.getReverse());
  report(loop, "is linear in its state, and becomes a scan");
  Term history = loop.historyOf(initial, states.to(initial.element()));

  // The loop's outputs follow from the state that each step finds.
  SmallVector<Term> sequences = site(loop.getSequences());
  sequences.push_back(loop.beforeSteps(history));
  LoopOp outputs = buildLoop(site, {}, sequences, loop.length(), false,
                             [&](ArrayRef<Term>, ArrayRef<Term> sliced) {
                               return site(loop.yielded().drop_front(),
                                           copyStep(site, loop, sliced.back(), sliced.drop_back(),
                                                    site(loop.getInvariants())));
                             });
  loop.getResult(0).replaceAllUsesWith(history);
  loop.getResults().drop_front().replaceAllUsesWith(outputs.getResults());
  loop.erase();
  distribute(outputs);
  distribute(found.loop);
}

} // namespace

void raiseLoops(func::FuncOp function) {
  // Inner loops come first, so that an outer one can batch their scans.
  SmallVector<LoopOp> loops;
  function.walk([&](LoopOp loop) { loops.push_back(loop); });
  for (LoopOp loop : loops) {
    Location location = loop.getLoc();
    Extent steps = loop.length();
    SmallVector<LoopOp> parts = distribute(loop);
    if (parts.empty())
      report(location, steps, "has no state that feeds back, and takes all steps at once");
    llvm::for_each(parts, raiseToScan);
  }
}

} // namespace mlir::ssm
