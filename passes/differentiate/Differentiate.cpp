// Builds forward and backward as one function, simplifies them together, and then splits them.

#include "dialect/ops/Canonical.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/differentiate/Checkpoints.h"
#include "passes/differentiate/Reverse.h"
#include "passes/differentiate/Saving.h"
#include "passes/functionalize/Status.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "SsmPasses.h.inc"

namespace {

/// Whether the caller of forward passes this argument.
bool isGiven(BlockArgument argument) {
  return llvm::is_contained({Role::Input, Role::Seed}, argumentPort(argument).role);
}

/// `wanted`, and the operands and results of all ops that those depend on.
DenseSet<Value> dependencesOf(func::FuncOp joint, ArrayRef<Value> wanted) {
  DenseSet<Value> values(llvm::from_range, wanted);
  for (Operation &op : llvm::reverse(joint.front()))
    if (llvm::any_of(op.getResults(), [&](Value result) { return values.contains(result); })) {
      values.insert_range(op.getResults());
      op.walk([&](Operation *user) { values.insert_range(user->getOperands()); });
    }
  return values;
}

/// Marks the inputs that any gradient depends on. The gradients are the results after the first
/// `outputs`. A caller that may ask for a second derivative must keep those inputs.
void markInputsOfGradients(func::FuncOp joint, unsigned outputs) {
  DenseSet<Value> needed =
      dependencesOf(joint, llvm::to_vector(returnedBy(joint).drop_front(outputs)));
  for (SignatureEdit edit(joint); BlockArgument argument : joint.getArguments())
    if (needed.contains(argument) && isGiven(argument)) {
      Port port = argumentPort(argument);
      port.feedsGradient = true;
      edit.setArgumentPort(argument.getArgNumber(), port);
    }
}

/// Moves everything after the first `inputs` arguments and `outputs` results into a new function.
/// The values `kept` stay in forward, even if nothing there reads them.
void extractBackward(func::FuncOp joint, unsigned inputs, unsigned outputs,
                     SmallVector<Value> kept) {
  llvm::append_range(kept, joint.getArguments().take_front(inputs));
  llvm::append_range(kept, returnedBy(joint).take_front(outputs));
  DenseSet<Value> forward = dependencesOf(joint, kept);
  recomputeCheckpoints(joint, forward);
  SmallVector<Value> saved = chooseSaved(joint, forward);
  Operation *exit = joint.front().getTerminator();
  unsigned results = joint.getNumResults();

  OpBuilder atExit(exit), builder(joint);
  builder.setInsertionPointAfter(joint);
  func::FuncOp backward = createFunction(builder, joint.getLoc(), "backward");
  builder.setInsertionPoint(backward.front().getTerminator());
  IRMapping mapping;
  DenseSet<Value> isSaved(llvm::from_range, saved);
  for (SignatureEdit edit(backward); BlockArgument argument : joint.getArguments())
    if (!isSaved.contains(argument))
      mapping.map(argument, edit.addArgument(argument.getType(), argumentPort(argument)));

  auto ops = llvm::to_vector(llvm::make_pointer_range(joint.front().without_terminator()));
  for (SignatureEdit gives(joint), takes(backward); auto [slot, value] : llvm::enumerate(saved)) {
    Value stored = isComplex(value) ? asReal({value, {atExit, value.getLoc()}}) : value;
    Port port = Port::dense(Role::Saved, std::to_string(slot), shapeOf(stored));
    gives.addResult(stored, port);
    Term loaded(takes.addArgument(stored.getType(), port), {builder, value.getLoc()});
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
  for (SignatureEdit edit(backward); unsigned index : llvm::seq(outputs, results))
    edit.addResult(provide(provide, exit->getOperand(index)), resultPort(joint, index));

  eraseResults(joint, outputs, results);
  for (Operation *op : llvm::reverse(ops))
    if (!forward.contains(op->getResult(0)))
      op->erase();
  eraseArgumentsIf(joint, [&](BlockArgument x) { return x.getArgNumber() >= inputs; });
  eraseArgumentsIf(backward, [](BlockArgument x) { return x.use_empty() && isGiven(x); });
}

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  LogicalResult run(ModuleOp module) override {
    auto function = module.lookupSymbol<func::FuncOp>("forward");
    if (!function || module.lookupSymbol("backward"))
      return module.emitError("needs a function @forward, and no @backward yet");

    unsigned inputs = function.getNumArguments(), outputs = function.getNumResults();
    auto exchanges = llvm::to_vector_of<Value>(function.getOps<ExchangeOp>());
    separateBroadcasts(function);
    if (failed(appendGradients(function)))
      return failure();
    Status status(module);
    status.takeChecks(function.front());
    status.addResult(function, "status.backward");
    markInputsOfGradients(function, outputs);
    eraseGradientPaths(function);
    if (!function.getOps<ShortConvOp>().empty())
      simplify(function); // Slices of a short convolution shorten it only until it is expanded.
    function.walk([](ShortConvOp op) { op.expand(); });
    simplify(function, addPatternsAfterDerivatives);
    if (function.getNumArguments() > inputs)
      extractBackward(function, inputs, outputs, exchanges);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
