#include "passes/stream/KnownChecks.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {
namespace {

struct Range {
  double low = -INFINITY, high = INFINITY;

  bool isKnown() const { return std::isfinite(low) && std::isfinite(high); }
};

Range hull(std::initializer_list<double> numbers) { return {std::min(numbers), std::max(numbers)}; }
Range truth(bool always, bool ever) { return {double(always), double(ever)}; }

/// The range of an op's result, where those of its operands are known.
Range applied(Operation *op, ArrayRef<Range> x) {
  auto [a, b] = x[0];
  auto [c, d] = x.back();
  bool isTruth = elementOf(op->getResult(0)).isInteger(1);
  return TypeSwitch<Operation *, Range>(op)
      .Case<Reindexing, MinOp, MaxOp, CopyOp>([&](auto) { return x[0]; })
      .Case([&](ConvertOp) { return isTruth ? Range() : x[0]; })
      .Case([&](AddOp) { return Range{a + c, b + d}; })
      .Case([&](SubOp) { return Range{a - d, b - c}; })
      .Case([&](MulOp) { return hull({a * c, a * d, b * c, b * d}); })
      .Case([&](QuotientOp) { return c > 0 ? hull({a / c, a / d, b / c, b / d}) : Range(); })
      .Case([&](MinimumOp) { return Range{std::min(a, c), std::min(b, d)}; })
      .Case([&](MaximumOp) { return Range{std::max(a, c), std::max(b, d)}; })
      .Case([&](LessOp) { return truth(b < c, a < d); })
      .Case([&](LessEqualOp) { return truth(b <= c, a <= d); })
      .Case([&](AndOp) { return isTruth ? Range{a * c, b * d} : Range(); })
      .Case(
          [&](SelectOp) { return a == b ? x[a != 0 ? 1 : 2] : hull({x[1].low, x[1].high, c, d}); })
      .Default(Range());
}

/// Rounding keeps numbers in their order. An integer that would wrap around has no known range.
Range inType(Range range, Type element) {
  Range rounded{roundTo(element, range.low).real(), roundTo(element, range.high).real()};
  bool fits = std::abs(rounded.low - range.low) < 1 && std::abs(rounded.high - range.high) < 1;
  return range.isKnown() && (fits || isa<FloatType>(element)) ? rounded : Range();
}

DenseMap<Value, Range> rangesIn(func::FuncOp function) {
  DenseMap<Value, Range> ranges;
  for (Operation &op : function.front().without_terminator()) {
    Value value = op.getResult(0);
    auto x = llvm::map_to_vector(op.getOperands(), [&](Value y) { return ranges.lookup(y); });
    Range own;
    if (isa<IotaOp>(op))
      own = {0, double(countOf(value) - 1)};
    else if (std::optional<Scalar> number = constantOf(value))
      own = {number->real(), number->real()};
    else if (!x.empty() && llvm::all_of(x, std::mem_fn(&Range::isKnown)))
      own = applied(&op, x);
    if (own.isKnown() && !isComplex(value))
      ranges[value] = inType(own, elementOf(value));
  }
  return ranges;
}

} // namespace

void dropKnownChecks(func::FuncOp function) {
  DenseMap<Value, Range> ranges = rangesIn(function);
  auto foldIfKnown = [&](OpOperand &use) {
    Range range = ranges.lookup(use.get());
    if (range.low != range.high || use.get().getDefiningOp<ConstantOp>())
      return false;
    OpBuilder builder(use.getOwner());
    use.set(OpSite(builder, use.get().getLoc())(use.get()).like(range.low));
    return true;
  };

  // A position is not negative at any length.
  for (Operation &op : function.front())
    for (OpOperand &use : op.getOpOperands())
      if (auto less = use.get().getDefiningOp<LessOp>();
          use.get().getDefiningOp<IotaOp>() || (less && isZero(less.getB())))
        foldIfKnown(use);

  // A check that fails on a longer input makes the stream of that length another, which limits
  // this.
  SmallVector<OpOperand *> waiting;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (resultPort(function, result.getOperandNumber()).role == Role::Status)
      waiting.push_back(&result);
  for (DenseSet<Operation *> seen; !waiting.empty();) {
    OpOperand &use = *waiting.pop_back_val();
    Operation *op = use.get().getDefiningOp();
    if (!foldIfKnown(use) && isa_and_present<Pointwise>(op) && rankOf(use.get()) == 0 &&
        seen.insert(op).second)
      llvm::append_range(waiting, llvm::make_pointer_range(op->getOpOperands()));
  }
}

} // namespace mlir::ssm
