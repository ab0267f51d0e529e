// Builds forward and backward as one function, simplifies them together, and then splits them.

#include "dialect/core/Port.h"
#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/differentiate/Reverse.h"
#include "passes/differentiate/Saving.h"
#include "passes/functionalize/Status.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "SsmPasses.h.inc"

namespace {

/// Marks the inputs that any gradient depends on. The gradients are the results after the first
/// `outputs`. A caller that may ask for a second derivative must keep those inputs.
void markInputsOfGradients(func::FuncOp joint, unsigned outputs) {
  DenseSet<Value> needed(llvm::from_range,
                         joint.front().getTerminator()->getOperands().drop_front(outputs));
  for (Operation &op : llvm::reverse(joint.front()))
    if (llvm::any_of(op.getResults(), [&](Value result) { return needed.contains(result); }))
      op.walk([&](Operation *user) { needed.insert_range(user->getOperands()); });
  for (BlockArgument argument : joint.getArguments())
    if (Port port = argumentPort(joint, argument.getArgNumber());
        needed.contains(argument) && (port.role == Role::Input || port.role == Role::Seed)) {
      port.feedsGradient = true;
      setArgumentPort(joint, argument.getArgNumber(), port);
    }
}

/// The first `inputs` arguments, and the results of all ops that `wanted` or the first `outputs`
/// results depend on.
DenseSet<Value> forwardValues(func::FuncOp joint, unsigned inputs, unsigned outputs,
                              ArrayRef<Value> wanted) {
  DenseSet<Value> values(llvm::from_range, wanted);
  values.insert_range(joint.getArguments().take_front(inputs));
  values.insert_range(joint.front().getTerminator()->getOperands().take_front(outputs));
  for (Operation &op : llvm::reverse(joint.front().without_terminator()))
    if (llvm::any_of(op.getResults(), [&](Value result) { return values.contains(result); })) {
      values.insert_range(op.getResults());
      values.insert_range(op.getOperands());
    }
  return values;
}

/// Moves everything after the first `inputs` arguments and `outputs` results into a new function.
/// The `exchanges` stay in forward, even if nothing there reads them.
void extractBackward(func::FuncOp joint, unsigned inputs, unsigned outputs,
                     ArrayRef<Value> exchanges) {
  DenseSet<Value> forward = forwardValues(joint, inputs, outputs, exchanges);
  SmallVector<Value> saved = chooseSaved(joint, forward);
  Operation *exit = joint.front().getTerminator();
  unsigned results = joint.getNumResults();

  OpBuilder atExit(exit), builder(joint);
  builder.setInsertionPointAfter(joint);
  func::FuncOp backward = createFunction(builder, joint.getLoc(), "backward");
  builder.setInsertionPoint(backward.front().getTerminator());
  IRMapping mapping;
  for (BlockArgument argument : joint.getArguments())
    if (!llvm::is_contained(saved, argument))
      mapping.map(argument, addArgument(backward, argument.getType(),
                                        argumentPort(joint, argument.getArgNumber())));

  auto ops = llvm::to_vector(llvm::make_pointer_range(joint.front().without_terminator()));
  for (auto [slot, value] : llvm::enumerate(saved)) {
    Value stored = isComplex(value) ? asReal({value, {atExit, value.getLoc()}}) : value;
    Port port{Role::Saved, std::to_string(slot)};
    port.shape = Shape(shapeOf(stored));
    port.strides = denseStrides(port.shape);
    addResult(joint, stored, port);
    Term loaded(addArgument(backward, stored.getType(), port), {builder, value.getLoc()});
    mapping.map(value, Value(isComplex(value) ? asComplex(loaded) : loaded));
  }

  // A forward value is recomputed just before its first use, so that it is not alive for long.
  auto provide = [&](auto &self, Value value) -> Value {
    if (!mapping.contains(value)) {
      for (Value operand : value.getDefiningOp()->getOperands())
        self(self, operand);
      builder.clone(*value.getDefiningOp(), mapping);
    }
    return mapping.lookup(value);
  };
  for (Operation *op : ops)
    if (!forward.contains(op->getResult(0)))
      provide(provide, op->getResult(0));
  for (unsigned index : llvm::seq(outputs, results))
    addResult(backward, provide(provide, exit->getOperand(index)), resultPort(joint, index));

  eraseResults(joint, llvm::BitVector(joint.getNumResults()).set(outputs, results));
  for (Operation *op : llvm::reverse(ops))
    if (!forward.contains(op->getResult(0)))
      op->erase();
  llvm::BitVector cotangents(joint.getNumArguments()), unread(backward.getNumArguments());
  (void)joint.eraseArguments(cotangents.set(inputs, joint.getNumArguments()));
  for (BlockArgument argument : backward.getArguments()) {
    Role role = argumentPort(backward, argument.getArgNumber()).role;
    unread[argument.getArgNumber()] =
        argument.use_empty() && (role == Role::Input || role == Role::Seed);
  }
  (void)backward.eraseArguments(unread);
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto function = module.lookupSymbol<func::FuncOp>("forward");
    if (!function || module.lookupSymbol("backward")) {
      module.emitError("needs a function @forward, and no @backward yet");
      return signalPassFailure();
    }
    if (failed(verifyContract(module, Contract::Functional)))
      return signalPassFailure();

    unsigned inputs = function.getNumArguments(), outputs = function.getNumResults();
    auto exchanges = llvm::to_vector_of<Value>(function.getOps<ExchangeOp>());
    if (failed(appendGradients(function)))
      return signalPassFailure();
    Status status(module);
    status.takeChecks(function.front());
    status.addResult(function, "status.backward");
    markInputsOfGradients(function, outputs);
    eraseGradientPaths(function);
    simplify(function);
    if (function.getNumArguments() > inputs)
      extractBackward(function, inputs, outputs, exchanges);
  }
};

} // namespace
} // namespace mlir::ssm
