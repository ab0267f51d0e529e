#include "passes/Passes.h"
#include "passes/raise/Match.h"

namespace mlir::ssm {
namespace {

/// Recomputes small elementwise expressions in float64, from their inputs. Discretising an SSM
/// subtracts nearly equal numbers, and a phase's error grows with the length; on H x N values the
/// extra precision is free.
class Widener {
public:
  Widener(OpBuilder &builder, int64_t mostElements)
      : builder(builder), mostElements(mostElements) {}

  Term operator()(Value value) {
    Term narrow(value, {builder, value.getLoc()});
    if (!partType(narrow.element()).isF32())
      return narrow;
    if (Value known = widened.lookup(value))
      return narrow.site(known);
    Type wide = builder.getF64Type();
    wide = isComplex(value) ? ComplexType::get(wide) : wide;
    Operation *op = value.getDefiningOp();
    bool recomputes =
        isa_and_present<Pointwise, Reindexing, ConstantOp, ConcatOp, AsRealOp, AsComplexOp>(op) &&
        !isa<RandomOp, ConvertOp>(op) && countOf(value) <= mostElements;
    Term result;
    if (recomputes) {
      auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value { return (*this)(x); });
      result = narrow.site.remake(op, operands, narrow.shape(), wide);
    } else {
      result = narrow.to(wide);
    }
    widened[value] = result;
    return result;
  }

private:
  OpBuilder &builder;
  int64_t mostElements;
  DenseMap<Value, Value> widened;
};

/// The axis along which `x` counts 0, 1, 2, ..., if it does; otherwise -1.
int64_t countingAxis(Embedded x) {
  while ((x.as<ConvertOp>() && accumulatorType(elementOf(x.value)) == elementOf(x.value)) ||
         (x.as<ComplexOp>() && constantOf(x.operand(1).value) == Scalar(0)))
    x = x.operand(0);
  return x.as<IotaOp>() ? x.axes[0] : -1;
}

/// sum_n v[n] exp(x[n] l)  ->  vandermonde(v, x) + i vandermonde(-i v, x)
///
/// `factors` multiply over `space`, whose axis `modes` is summed to give the result of `op`. Models
/// keep only the real part, which leaves the second term unused.
LogicalResult raiseSum(Operation *op, SmallVector<Embedded> factors, ArrayRef<int64_t> space,
                       int64_t modes, PatternRewriter &rewriter) {
  SmallVector<Embedded> rates;
  int64_t time = -1;
  for (auto *factor = factors.begin(); factor != factors.end(); ++factor) {
    if (!factor->as<ExpOp>())
      continue;
    rates = factorsOf(factor->operand(0));
    auto *steps = llvm::find_if(rates, [&](const Embedded &rate) {
      return countingAxis(rate) >= 0 && countingAxis(rate) != modes;
    });
    if (steps != rates.end()) {
      time = countingAxis(*steps);
      rates.erase(steps);
      factors.erase(factor);
      break;
    }
  }
  if (time < 0)
    return rewriter.notifyMatchFailure(op, "no factor is exp(x * arange)");
  for (const Embedded &part : llvm::concat<Embedded>(factors, rates))
    if (part.variesAlong(time))
      return rewriter.notifyMatchFailure(op, "a weight or a rate changes with time");

  Site site(rewriter, raisedLocation(op, VandermondeOp::getOperationName()));
  Shape from = without(allAxes(int64_t(space.size())), {time, modes});
  from.push_back(modes);
  Shape shape = llvm::map_to_vector(from, [&](int64_t axis) { return space[axis]; });
  Widener widen(rewriter, 2 * countOf(shape));
  Type wide = ComplexType::get(rewriter.getF64Type());
  auto product = [&](ArrayRef<Embedded> parts) {
    Term all = site.constant(shape, wide, 1);
    for (const Embedded &part : parts)
      all = all * widen(part.arranged(site, from, shape)).to(wide);
    return all;
  };
  Term v = product(factors), x = asReal(product(rates));

  Value sum = op->getResult(0);
  auto kernel = [&](Term weights) {
    auto last = int64_t(shape.size()) - 1;
    return site
        .make<VandermondeOp>(resized(shape, last, space[time]), partType(elementOf(sum)),
                             asReal(weights), x)
        .moveAxis(last, time - (modes < time));
  };
  Term realPart = kernel(v);
  emitRemark(op->getLoc()) << raisedRemark << "Vandermonde kernel of " << space[modes]
                           << " modes and length " << space[time];
  rewriter.replaceOp(op,
                     isComplex(sum) ? complex(realPart, kernel(v * v.like({0, -1}))) : realPart);
  return success();
}

struct RaiseFromContract : OpRewritePattern<ContractOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ContractOp op, PatternRewriter &rewriter) const override {
    Shape space = op.labelSizes();
    if (int64_t(space.size()) != rankOf(op) + 1 || isHalf(elementOf(op.getLhs())))
      return rewriter.notifyMatchFailure(op, "not a full-precision sum over one axis");
    SmallVector<Embedded> factors = factorsOf({op.getLhs(), op.getLhsLabels()});
    factors.append(factorsOf({op.getRhs(), op.getRhsLabels()}));
    return raiseSum(op, factors, space, rankOf(op), rewriter);
  }
};

struct RaiseFromSum : OpRewritePattern<SumOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(SumOp op, PatternRewriter &rewriter) const override {
    if (op.getAxes().size() != 1 || !isInexact(elementOf(op)))
      return rewriter.notifyMatchFailure(op, "not a sum of floats over one axis");
    return raiseSum(op, factorsOf(Embedded(op.getSource())), shapeOf(op.getSource()),
                    op.getAxes()[0], rewriter);
  }
};

} // namespace

void addVandermondePatterns(RewritePatternSet &patterns) {
  patterns.add<RaiseFromContract, RaiseFromSum>(patterns.getContext());
}

} // namespace mlir::ssm
