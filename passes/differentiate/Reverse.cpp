#include "passes/differentiate/Reverse.h"

#include "dialect/Ops.h"
#include "dialect/ops/control/Activity.h"
#include "passes/differentiate/LoopGradients.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {
namespace {

/// The role of a result's cotangent, if later code can differentiate through the result.
std::optional<Role> cotangentRole(func::FuncOp function, const Port &result) {
  if (result.role == Role::Output || result.role == Role::Gradient)
    return Role::OutputCotangent;
  if (result.role != Role::Update)
    return std::nullopt;
  for (BlockArgument argument : function.getArguments())
    if (Port input = argumentPort(argument); input.name == result.name && input.isLeaf())
      return std::nullopt;
  return Role::UpdateCotangent;
}

/// The ops before the builder's insertion point, in its block and those around it, in order.
SmallVector<Operation *> opsBefore(const OpBuilder &builder) {
  SmallVector<Operation *> ops;
  Block::iterator end = builder.getInsertionPoint();
  for (Block *block = builder.getInsertionBlock();;) {
    for (Operation &op : llvm::reverse(llvm::make_range(block->begin(), end)))
      ops.push_back(&op);
    if (!isa<CustomOp>(block->getParentOp()))
      break;
    end = block->getParentOp()->getIterator();
    block = block->getParentOp()->getBlock();
  }
  std::reverse(ops.begin(), ops.end());
  return ops;
}

class Sweep {
public:
  Sweep(OpBuilder &builder, Activity &activity, bool hasSeveralOutputs)
      : builder(builder), activity(activity), hasSeveralOutputs(hasSeveralOutputs) {}

  Value cotangentOf(Value value) const { return cotangents.lookup(value); }

  void accumulate(Value value, Term share) {
    Value &total = cotangents[value];
    total = total ? share.site(total) + share : share;
  }

  LogicalResult visit(Operation *op) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return cotangentOf(result); }) ||
        llvm::none_of(op->getOpOperands(), [&](OpOperand &x) { return activity.flowsInto(x); }))
      return success();
    if (auto custom = dyn_cast<CustomOp>(op))
      return inlineBackward(custom);
    if (auto composite = dyn_cast<Composite>(op))
      return visitParts(composite);
    if (auto loop = dyn_cast<LoopOp>(op))
      return visitSteps(loop);
    if (!isa<Computation>(op))
      return op->emitOpError("has no derivative");
    Term g(cotangentOf(op->getResult(0)), {builder, op->getLoc()});
    for (OpOperand &operand : op->getOpOperands()) {
      if (!activity.flowsInto(operand))
        continue;
      Value share = cast<Computation>(op).pullBack(operand.getOperandNumber(), g);
      if (!share)
        return op->emitOpError("has no derivative");
      accumulate(operand.get(), g.site(share));
    }
    return success();
  }

private:
  LogicalResult visitSteps(LoopOp loop) {
    auto given = llvm::map_to_vector(loop.getResults(), [&](Value x) { return cotangentOf(x); });
    FailureOr<SmallVector<Value>> shares = buildLoopGradients(builder, loop, given, activity);
    if (failed(shares))
      return failure();
    for (auto [operand, share] : llvm::zip_equal(loop.getOperands(), *shares))
      if (share)
        accumulate(operand, {share, {builder, loop.getLoc()}});
    return success();
  }

  /// Differentiates the op's decomposition. Every operand gets a gradient, if only zeros, as it
  /// does from the op's own kernels.
  LogicalResult visitParts(Composite op) {
    OpSite site(builder, op.getLoc());
    for (Value operand : op->getOperands())
      if (activity.has(operand))
        accumulate(operand, site(operand).like(0));
    Block::iterator before = std::prev(builder.getInsertionPoint());
    for (auto [result, plain] : llvm::zip_equal(op->getResults(), op.decompose(site)))
      if (Value g = cotangentOf(result))
        accumulate(plain, site(g));
    auto parts = llvm::to_vector(
        llvm::make_pointer_range(llvm::make_range(std::next(before), builder.getInsertionPoint())));
    for (Operation *part : parts)
      activity.visit(part);
    return success(llvm::all_of(llvm::reverse(parts),
                                [&](Operation *part) { return succeeded(visit(part)); }));
  }

  LogicalResult inlineBackward(CustomOp op) {
    if (op.getBackward().empty())
      return refuse(op.getLoc(), *op.getRefusal(), "write that backward with differentiable ops");
    OpSite site(builder, op.getLoc());
    Block &body = op.getBackward().front();
    IRMapping mapping;
    for (OpResult result : op.getResults()) {
      Value g = cotangentOf(result);
      mapping.map(body.getArgument(result.getResultNumber()), result);
      mapping.map(body.getArgument(op.getNumResults() + result.getResultNumber()),
                  g ? g : Value(site(result).like(0)));
    }
    for (Operation &step : body.without_terminator())
      if (auto check = dyn_cast<CheckOp>(step); check && hasSeveralOutputs)
        checkIfReached(check, mapping.lookupOrDefault(check.getHolds()), op);
      else
        builder.clone(step, mapping);
    for (auto [input, gradient] : llvm::zip_equal(op.getInputs(), body.back().getOperands()))
      if (activity.has(input))
        accumulate(input, site(mapping.lookupOrDefault(gradient)));
    return success();
  }

  /// Makes a check of a custom backward pass if all of its cotangents are zero. That is how an
  /// unused output arrives here, and eager would not have run the backward at all.
  void checkIfReached(CheckOp check, Value holds, CustomOp op) {
    OpSite site(builder, check.getLoc());
    auto all = [](Term flags) { return flags.min(allAxes(flags.rank())); };
    Term unreached = site.constant({}, builder.getI1Type(), 1);
    for (Value result : op.getResults())
      if (Value g = cotangentOf(result))
        unreached = unreached & all(equal(site(g), 0));
    CheckOp::create(builder, check.getLoc(), all(site(holds)) | unreached, check.getMessage(),
                    check.getGuard(), check.getBounds());
  }

  OpBuilder &builder;
  Activity &activity;
  bool hasSeveralOutputs;
  DenseMap<Value, Value> cotangents;
};

} // namespace

FailureOr<SmallVector<Value>> buildGradients(OpBuilder &builder, ArrayRef<Value> outputs,
                                             ArrayRef<Value> cotangents, ArrayRef<Value> inputs) {
  SmallVector<Operation *> ops = opsBefore(builder);
  Activity activity(inputs);
  for (Operation *op : ops)
    activity.visit(op);
  Sweep sweep(builder, activity, outputs.size() > 1);
  for (auto [output, cotangent] : llvm::zip_equal(outputs, cotangents))
    sweep.accumulate(output, {cotangent, {builder, output.getLoc()}});
  for (Operation *op : llvm::reverse(ops))
    if (failed(sweep.visit(op)))
      return failure();
  return llvm::map_to_vector(inputs, [&](Value input) { return sweep.cotangentOf(input); });
}

LogicalResult appendGradients(func::FuncOp function) {
  Activity activity(function);
  SmallVector<Value> inputs, outputs, cotangents;
  for (Value argument : function.getArguments())
    if (activity.has(argument))
      inputs.push_back(argument);
  for (Operation &op : function.front())
    activity.visit(&op);

  Operation *exit = function.front().getTerminator();
  for (auto [index, result] : llvm::enumerate(exit->getOperands())) {
    Port port = resultPort(function, index);
    if (std::optional<Role> role = cotangentRole(function, port); role && activity.has(result)) {
      outputs.push_back(result);
      cotangents.push_back(addArgument(function, result.getType(), port.as(*role)));
    }
  }
  OpBuilder builder(exit);
  FailureOr<SmallVector<Value>> gradients = buildGradients(builder, outputs, cotangents, inputs);
  if (failed(gradients))
    return failure();
  for (SignatureEdit edit(function); auto [input, gradient] : llvm::zip_equal(inputs, *gradients))
    if (gradient)
      edit.addResult(gradient, argumentPort(cast<BlockArgument>(input)).as(Role::Gradient));
  return success();
}

} // namespace mlir::ssm
