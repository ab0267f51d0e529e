// Gives each complex value two real tensors of its own shape. Keeping the parts apart, rather than
// interleaved, lets the fuser treat them as any other values, and nothing can broadcast across a
// pair.

#include "dialect/ops/loop/Loop.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_LOWERCOMPLEX
#include "SsmPasses.h.inc"

namespace {

Parts splitOp(Operation *op, ArrayRef<Parts> operands, OpSite site) {
  if (auto splittable = dyn_cast<Splittable>(op))
    return splittable.split(operands);
  Value result = op->getResult(0);
  Type part = partType(elementOf(result));
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    auto make = [&](double x) {
      return site.constant(shapeOf(result), part, x, constant.getRuntime());
    };
    return {make(constant.number().real()), make(constant.number().imag())};
  }
  assert(op->hasTrait<RealLinear>() && "an op that takes complex values must say how they split");
  auto onPart = [&](Term Parts::*given, Term (Parts::*orZero)() const) {
    if (llvm::none_of(operands, [&](const Parts &x) { return bool(x.*given); }))
      return Term();
    auto values =
        llvm::map_to_vector(operands, [&](const Parts &x) -> Value { return (x.*orZero)(); });
    return site.remake(op, values, shapeOf(result), part);
  };
  return {onPart(&Parts::re, &Parts::realOrZero), onPart(&Parts::im, &Parts::imagOrZero)};
}

/// Makes a part that is the constant zero null, while the other one is there to give the type.
Parts withoutZeros(Parts x) {
  if (x.re && x.im && isZero(x.im))
    return {x.re, {}};
  if (x.re && x.im && isZero(x.re))
    return {{}, x.im};
  return x;
}

/// Passes each complex value into or out of a loop as two real ones.
void splitAtBoundary(LoopOp loop) {
  if (llvm::none_of(loop.getOperands(), isComplex) && llvm::none_of(loop.getResults(), isComplex))
    return;
  OpBuilder builder(loop);
  OpSite site(builder, loop.getLoc());
  auto split = [](ArrayRef<Term> values) {
    SmallVector<Term> parts;
    for (Term x : values)
      parts.append(isComplex(x) ? SmallVector<Term>{real(x), imag(x)} : SmallVector<Term>{x});
    return parts;
  };
  auto join = [](ArrayRef<Term> parts, ValueRange like) {
    SmallVector<Term> values;
    for (const Term *next = parts.data(); Value x : like) {
      values.push_back(isComplex(x) ? complex(next[0], next[1]) : next[0]);
      next += 1 + isComplex(x);
    }
    return values;
  };
  SmallVector<Term> initial = split(site(loop.getInitial())),
                    sequences = split(site(loop.getSequences())),
                    invariants = split(site(loop.getInvariants()));
  auto step = [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
    SmallVector<Term> states = join(carried, loop.carried()), slices = join(sliced, loop.sliced());
    return split(
        site(loop.yielded(), copyStep(site, loop, states, slices, join(invariants, loop.fixed()))));
  };
  LoopOp real = buildLoop(site, initial, sequences, loop.length(), loop.getReverse(), step);
  loop->replaceAllUsesWith(join(site(real.getResults()), loop.getResults()));
  loop.erase();
}

void lower(Block &block) {
  DenseMap<Value, Parts> parts;
  SmallVector<Operation *> replaced;
  OpBuilder builder(block.getParent()->getContext());
  for (Operation &op : block.without_terminator()) {
    Value result = op.getResult(0);
    if (!isComplex(result) && llvm::none_of(op.getOperands(), isComplex))
      continue;
    builder.setInsertionPoint(&op);
    OpSite site(builder, op.getLoc());
    auto operands = llvm::map_to_vector<3>(op.getOperands(), [&](Value x) -> Parts {
      return isComplex(x) ? Parts{site(parts.at(x).re), site(parts.at(x).im)} : Parts{site(x), {}};
    });
    Parts made = splitOp(&op, operands, site);
    if (isComplex(result))
      parts[result] = withoutZeros(made);
    else
      result.replaceAllUsesWith(made.re);
    replaced.push_back(&op);
  }
  for (Operation *op : llvm::reverse(replaced))
    op->erase();
}

LogicalResult lower(func::FuncOp function) {
  if (llvm::any_of(function.getArguments(), isComplex) ||
      llvm::any_of(returnedBy(function), isComplex))
    return function.emitOpError("must pass complex tensors as real ones with a last axis of two");

  if (auto custom = function.getOps<CustomOp>(); !custom.empty())
    return (*custom.begin()).emitOpError("steers gradients; run ssm-differentiate first");

  function.walk(splitAtBoundary);
  function.walk([](Block *block) { lower(*block); });
  return success();
}

/// Whether this operand is a matrix that every step of a loop reads, and that stays in cache.
/// Outline-loops lays it out once, so that a step needs no sum across a vector's lanes.
bool isCachedByLoop(ContractOp op, unsigned side) {
  constexpr int64_t cachedBytes = 512 << 10, fewestColumns = 8;
  auto loop = dyn_cast<LoopOp>(op->getParentOp());
  Value matrix = op.getOperand(side);
  int64_t columns = countOf(matrix).hint() / countOf(op.getOperand(1 - side)).hint();
  return loop && llvm::is_contained(loop.fixed(), matrix) && !isHalf(elementOf(matrix)) &&
         columns >= fewestColumns && bytesOf(matrix).hint() < cachedBytes;
}

/// A matrix by a vector reads each element of the matrix once, so packing it would cost more than
/// the product. As a sum it reads the matrix where it lies.
void sumUnlessReused(ContractOp op, bool onCpu) {
  Shape space = op.labelSizes();
  if (op.getLhsLabels().size() < space.size() && op.getRhsLabels().size() < space.size())
    return;
  if (onCpu && (isCachedByLoop(op, 0) || isCachedByLoop(op, 1)))
    return;
  IRRewriter builder(op);
  OpSite site(builder, op.getLoc());
  Term a = site(op.getLhs()).to(elementOf(op)), b = site(op.getRhs()).to(elementOf(op));
  builder.replaceOp(op,
                    sumOfProducts(a, op.getLhsLabels(), b, op.getRhsLabels(), space, rankOf(op)));
}

struct LowerComplex : impl::LowerComplexBase<LowerComplex> {
  using LowerComplexBase::LowerComplexBase;

  LogicalResult run(ModuleOp module) override {
    module.walk([](OverlapAddOp op) { op.expand(); });
    for (auto function : module.getOps<func::FuncOp>())
      if (failed(lower(function)))
        return failure();
    module.walk([&](ContractOp op) { sumUnlessReused(op, target == ssmc::Target::Cpu); });
    simplify(module);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
