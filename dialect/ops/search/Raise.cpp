// Raises the maximum or minimum of each row of scores, as in a nearest-neighbour search over codes.
// It becomes an argmax, and the one score at that index is computed again. The derivative then
// touches one code a row, and neither forward nor backward stores the matrix of scores.
//
// Ties in amax or amin share the gradient, which one index cannot express. The original ops stay
// for that case, in a branch that is taken only if some row has a tie.

#include "dialect/ops/control/Activity.h"
#include "dialect/ops/product/OneHot.h"
#include "dialect/ops/search/Choice.h"
#include "dialect/ops/search/Score.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {
namespace {

/// An op that needs only one element of each row of scores.
struct Extreme {
  Operation *op;
  Value source;
  Score score;
  /// The element's index, if the op gives it. torch.max(x, dim) is imported as a sum under a
  /// one-hot mask.
  std::optional<OneHot> place;
  Operation *reader; ///< What reads the score: the op, or the select before it.

  static std::optional<Extreme> of(Operation *op) {
    auto reduction = dyn_cast<Reduction>(op);
    if (!isa<ArgmaxOp>(op) && (!reduction || reduction.getAxes().size() != 1))
      return std::nullopt;
    int64_t axis = reduction ? reduction.getAxes()[0] : cast<ArgmaxOp>(op).getAxis();
    Value source = op->getOperand(0);
    std::optional<OneHot> place;
    Operation *reader = op;
    if (isa<SumOp>(op)) {
      auto select = source.getDefiningOp<SelectOp>();
      if (!select || !select->hasOneUse() || !isZero(select.getC()))
        return std::nullopt;
      place = OneHot::of(Embedded(select.getA()), axis);
      // Every index must lie within the row, which that of a unique argmax may not.
      auto search = place ? place->index.as<ArgmaxOp>() : ArgmaxOp();
      if (!search || search.getUnique() || !place->masks.empty())
        return std::nullopt;
      source = select.getB();
      reader = select;
    }
    std::optional<Score> score = Score::of(source, axis);
    return score ? std::optional(Extreme{op, source, *score, place, reader}) : std::nullopt;
  }
};

/// Computes a value at one index of each row. It moves the gather before pointwise ops where it
/// can.
class Picker {
public:
  Picker(OpSite site, OneHot place, ArrayRef<Extent> space)
      : site(site), place(std::move(place)), space(space) {}

  Term at(const Embedded &x, ContractOp product = {}) {
    for (const auto &[known, term] : built)
      if (known == x)
        return term;
    Term term = build(x, product);
    built.emplace_back(x, term);
    return term;
  }

private:
  Term build(const Embedded &x, ContractOp product) {
    constexpr size_t mostOps = 96;
    Shape shape = without(space, place.axis);
    Axes rows = without(allAxes(space.size()), place.axis);
    if (!x.variesAlong(place.axis))
      return x.arranged(site, rows, shape);
    if (product && x.value == product)
      return dot(product, x.axes);
    if (x.as<IotaOp>())
      return place.places(site, rows, space);
    auto op = x.as<Pointwise>();
    if (!op || ++visited > mostOps)
      return place.pick(site, x, space);
    auto operands = llvm::map_to_vector(llvm::seq(op->getNumOperands()), [&](unsigned i) -> Value {
      return at(x.operand(i), product);
    });
    return OpSite(*site.builder, op.getLoc()).remake(op, operands, shape, elementOf(x.value));
  }

  Term dot(ContractOp product, Axes axes) {
    axes.push_back(int64_t(space.size()));
    Shape deep(space);
    deep.push_back(product.labelSizes().back());
    Picker rows(site, place, deep);
    auto factor = [&](unsigned side) {
      return rows.at({product.getOperand(side), picked(axes, product.labelsOf(side))})
          .to(elementOf(product));
    };
    Term left = factor(0), terms = left * factor(1);
    return terms.sum(terms.rank() - 1);
  }

  OpSite site;
  OneHot place;
  Shape space;
  size_t visited = 0;
  SmallVector<std::pair<Embedded, Term>, 0> built;
};

Term valueAt(OpSite site, const Extreme &extreme, const OneHot &place) {
  return Picker(site, place, shapeOf(extreme.source))
      .at(Embedded(extreme.source), extreme.score.product);
}

/// The extreme, and its place.
std::pair<Term, Term> searched(OpSite site, const Extreme &extreme, bool unique) {
  int64_t axis = extreme.score.axis;
  Term index = argmax(site(extreme.source), axis, isa<MinOp>(extreme.op), unique);
  Embedded place(index, without(allAxes(rankOf(extreme.source)), axis));
  return {valueAt(site, extreme, {axis, place}), index};
}

/// Raises extremes whose ties share a gradient. All of their scores must be defined before the
/// first.
void raiseWithTies(ArrayRef<Extreme> extremes, const Activity &activity) {
  OpBuilder builder(extremes[0].op);
  OpSite site(builder, extremes[0].op->getLoc());
  SmallVector<Term> values;
  Term tied;
  for (const Extreme &extreme : extremes) {
    auto [value, index] = searched({builder, extreme.op->getLoc()}, extreme, /*unique=*/true);
    values.push_back(value);
    Term own = index.min(allAxes(index.rank())) < 0;
    tied = tied ? tied | own : own;
  }
  Term taken = branch(tied);
  IRMapping plain;
  for (auto [extreme, value] : llvm::zip_equal(extremes, values)) {
    for (Operation *op : extreme.score.ops) {
      if (plain.contains(op))
        continue;
      // The inputs go through a select too, so that the branch's backward is also skipped.
      for (Value operand : op->getOperands())
        if (!plain.contains(operand) && activity.has(operand))
          plain.map(operand, Value(onlyIf(taken, site(operand))));
      builder.clone(*op, plain);
    }
    Term shared = site(builder.clone(*extreme.op, plain)->getResult(0));
    extreme.op->getResult(0).replaceAllUsesWith(onlyIf(taken, shared, value));
  }
}

void raise(ContractOp product, ArrayRef<Extreme> extremes, const Activity &activity) {
  SetVector<Operation *> ops;
  SmallVector<Extreme, 2> shared;
  for (const Extreme &extreme : extremes) {
    ops.insert_range(extreme.score.ops);
    if (isa<MaxOp, MinOp>(extreme.op) && activity.has(extreme.source))
      shared.push_back(extreme);
  }
  // A recomputed score may round differently, so nothing else may read the matrix of scores.
  auto isReader = [&](Operation *user) {
    return llvm::any_of(extremes, [&](const Extreme &extreme) { return extreme.reader == user; });
  };
  if (!isEnclosed(product, ops, isReader) || llvm::any_of(shared, [&](const Extreme &extreme) {
        return failed(hoist(extreme.source, shared[0].op));
      }))
    return;

  if (!shared.empty())
    raiseWithTies(shared, activity);
  for (const Extreme &extreme : extremes) {
    OpBuilder builder(extreme.op);
    OpSite site(builder, extreme.op->getLoc());
    if (extreme.place)
      extreme.op->getResult(0).replaceAllUsesWith(valueAt(site, extreme, *extreme.place));
    else if (isa<MaxOp, MinOp>(extreme.op) && !extreme.op->use_empty())
      extreme.op->getResult(0).replaceAllUsesWith(searched(site, extreme, /*unique=*/false).first);
  }
}

void raiseExtremes(func::FuncOp function) {
  for (ContractOp product : llvm::to_vector(function.getOps<ContractOp>())) {
    // A product's searches lie within the pointwise ops that follow from it.
    SetVector<Operation *> near;
    near.insert(product);
    SmallVector<Extreme, 2> extremes;
    for (size_t next = 0; next < near.size() && near.size() < 256; ++next) {
      if (next == 0 || isa<Pointwise, ArrangeOp>(near[next]))
        near.insert_range(near[next]->getUsers());
      else if (std::optional<Extreme> extreme = Extreme::of(near[next]);
               extreme && extreme->score.product == product &&
               extreme->op->getParentOp() == function)
        extremes.push_back(*extreme);
    }
    if (llvm::all_of(extremes, [](const Extreme &e) { return isa<ArgmaxOp>(e.op); }))
      continue;
    llvm::sort(extremes,
               [](const Extreme &a, const Extreme &b) { return a.op->isBeforeInBlock(b.op); });
    Activity activity(function);
    for (Operation &op : function.front())
      activity.visit(&op);
    raise(product, extremes, activity);
  }
}

} // namespace

const Family searchFamily{.raiseFunction = raiseExtremes, .offerAlgorithms = offerSearch};

} // namespace mlir::ssm
