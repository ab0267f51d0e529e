#include "dialect/ops/search/Score.h"

namespace mlir::ssm {
namespace {

/// With fewer codes, storing the product is cheaper than a search. A kernel's indices have 32 bits.
constexpr int64_t fewestCodes = 16, mostOps = 64, mostCodes = INT32_MAX;

/// For a select on a comparison of the score: whether it is a clamp, a relu or a guarded root.
bool isMonotoneSelect(SelectOp op) {
  Operation *test = op.getA().getDefiningOp();
  if (isa<LessEqualOp>(test) && isZero(test->getOperand(1)) && isZero(op.getB())) {
    auto root = op.getC().getDefiningOp<SqrtOp>();
    return (root ? Value(root.getA()) : Value(op.getC())) == test->getOperand(0);
  }
  Operation *limit = op.getC().getDefiningOp();
  if (!isa<LessOp, LessEqualOp>(test) || !isa_and_present<MaximumOp, MinimumOp>(limit))
    return false;
  Value limited = limit->getOperand(0);
  if (auto cut = limited.getDefiningOp<DetachOp>())
    limited = cut.getA();
  unsigned side = isa<MaximumOp>(limit);
  return limited == op.getB() && test->getOperand(side) == limited &&
         test->getOperand(1 - side) == limit->getOperand(1) && constantOf(limit->getOperand(1));
}

class Matcher {
public:
  Matcher(Value value, int64_t axis) : count(countOf(value)), score{.axis = axis} {
    visit(value, allAxes(rankOf(value)));
    fits &= score.product && elementOf(value) == elementOf(score.product);
  }

  std::optional<Score> result() { return fits ? std::optional(score) : std::nullopt; }

private:
  /// Returns whether `value` depends on the product.
  bool visit(Value value, const Axes &axes) {
    Operation *op = value.getDefiningOp();
    if (!fits || !op || countOf(value) != count)
      return false;
    if (auto known = dependent.find(value); known != dependent.end()) {
      fits = known->second == Embedded(value, axes).axes;
      return true;
    }
    if (score.ops.contains(op))
      return false;
    bool depends = false;
    if (auto product = dyn_cast<ContractOp>(op); product && !score.product) {
      score.product = product;
      score.axes = axes;
      depends = true;
      fits = isSearchable(product);
    } else if (isa<ArrangeOp, Pointwise>(op)) {
      fits = ++visited <= mostOps;
      depends = visitOperands(op, axes);
    } else {
      return false;
    }
    if (depends)
      dependent[value] = Embedded(value, axes).axes;
    score.ops.insert(op);
    return depends;
  }

  bool visitOperands(Operation *op, const Axes &axes) {
    if (auto arrange = dyn_cast<ArrangeOp>(op))
      return visit(arrange.getSource(), picked(axes, arrange.getAxes()));
    auto depends = llvm::map_to_vector(op->getOperands(), [&](Value x) { return visit(x, axes); });
    int64_t paths = llvm::count(depends, true);
    // A comparison is judged by the select that uses it.
    if (paths == 0 || isa<LessOp, LessEqualOp>(op))
      return paths > 0;
    if (auto select = dyn_cast<SelectOp>(op))
      fits &= !depends[0] || isMonotoneSelect(select);
    else if (isa<ConvertOp>(op))
      fits &= isa<FloatType>(elementOf(op->getOperand(0)));
    else
      fits &= paths == 1 && !(isa<DivOp>(op) && depends[1]) &&
              isa<AddOp, SubOp, MulOp, DivOp, NegOp, SqrtOp, MaximumOp, MinimumOp, DetachOp>(op);
    fits &= isa<FloatType>(elementOf(op->getResult(0)));
    return true;
  }

  bool isSearchable(ContractOp product) const {
    int64_t column = score.column();
    return isa<FloatType>(elementOf(product)) && column < rankOf(product) &&
           int64_t(product.labelSizes().size()) == rankOf(product) + 1 &&
           shapeOf(product)[column].hint() >= fewestCodes &&
           shapeOf(product)[column] <= mostCodes &&
           !llvm::is_contained(product.labelsOf(1 - score.codes()), column) &&
           !without(allAxes(rankOf(product)), product.labelsOf(score.codes())).empty();
  }

  Extent count;
  int64_t visited = 0;
  Score score;
  bool fits = true;
  DenseMap<Value, Axes> dependent;
};

} // namespace

std::optional<Score> Score::of(Value value, int64_t axis) { return Matcher(value, axis).result(); }

bool isEnclosed(ContractOp product, const SetVector<Operation *> &ops,
                function_ref<bool(Operation *)> readers) {
  SetVector<Operation *> reached;
  reached.insert(product);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Operation *user : reached[next]->getUsers()) {
      if (ops.contains(user))
        reached.insert(user);
      else if (!readers(user))
        return false;
    }
  return true;
}

LogicalResult hoist(Value value, Operation *place) {
  SetVector<Operation *> late;
  auto note = [&](Value operand) {
    if (Operation *op = operand.getDefiningOp(); op && !op->isBeforeInBlock(place))
      late.insert(op);
  };
  note(value);
  for (size_t next = 0; next < late.size(); ++next) {
    if (late[next] == place || isa<ArgmaxOp, CustomOp, ExchangeOp>(late[next]))
      return failure();
    llvm::for_each(late[next]->getOperands(), note);
  }
  SmallVector<Operation *> ordered = late.takeVector();
  llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : ordered)
    op->moveBefore(place);
  return success();
}

} // namespace mlir::ssm
