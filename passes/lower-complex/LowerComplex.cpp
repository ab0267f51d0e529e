// Gives each complex value two real tensors of its own shape. Keeping the parts apart, rather than
// interleaved, lets the fuser treat them as any other values, and nothing can broadcast across a
// pair.

#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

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
  if (x.re && x.im && constantOf(x.im) == Scalar(0))
    return {x.re, {}};
  if (x.re && x.im && constantOf(x.re) == Scalar(0))
    return {{}, x.im};
  return x;
}

LogicalResult lower(func::FuncOp function) {
  auto complexType = [](Type type) { return isa<ComplexType>(getElementTypeOrSelf(type)); };
  if (llvm::any_of(function.getArgumentTypes(), complexType) ||
      llvm::any_of(function.getResultTypes(), complexType))
    return function.emitOpError("must pass complex tensors as real ones with a last axis of two");

  if (auto custom = function.getOps<CustomOp>(); !custom.empty())
    return (*custom.begin()).emitOpError("steers gradients; run ssm-differentiate first");

  DenseMap<Value, Parts> parts;
  SmallVector<Operation *> replaced;
  OpBuilder builder(function.getContext());
  for (Operation &op : function.front().without_terminator()) {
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
  return success();
}

/// A matrix by a vector reads each element of the matrix once, so packing it would cost more than
/// the product. As a sum it reads the matrix where it lies.
void sumUnlessReused(ContractOp op) {
  Shape space = op.labelSizes();
  if (op.getLhsLabels().size() < space.size() && op.getRhsLabels().size() < space.size())
    return;
  OpBuilder builder(op);
  OpSite site(builder, op.getLoc());
  Term left = site(op.getOperand(0)).to(elementOf(op));
  op.replaceAllUsesWith(
      Value(sumOfProducts(left, op.getLhsLabels(), site(op.getOperand(1)).to(elementOf(op)),
                          op.getRhsLabels(), space, rankOf(op))));
  op.erase();
}

struct LowerComplex : impl::LowerComplexBase<LowerComplex> {
  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    getOperation().walk([](OverlapAddOp op) { op.expand(); });
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(lower(function)))
        return signalPassFailure();
    getOperation().walk(sumUnlessReused);
    simplify(getOperation());
    if (failed(verifyContract(getOperation(), Contract::Real)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::ssm
