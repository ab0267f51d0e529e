// Removes mutation and aliasing, by rebuilding each op on the values that its operands' memory
// holds at that point (Roots.h). Inputs that were written or rebound become results, which the
// caller commits if no check failed.

#include "dialect/ops/loop/Distribution.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/differentiate/Reverse.h"
#include "passes/functionalize/Roots.h"
#include "passes/functionalize/Status.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_FUNCTIONALIZE
#include "SsmPasses.h.inc"

namespace {

/// If `op` assigns to a tensor the result of a put into that same tensor, as index_put_ does,
/// returns that put. The result of any other put goes through a copy, and so does not match.
PutOp putInPlace(AssignOp op) {
  auto put = rootOf(op.getValue()).getDefiningOp<PutOp>();
  if (!put)
    return {};
  Value target = op.getTarget(), base = put.getBase();
  if (auto untracked = target.getDefiningOp<DetachOp>())
    target = untracked.getA();
  while (base != target && isAlias(base.getDefiningOp()))
    base = base.getDefiningOp()->getOperand(0);
  return base == target ? put : PutOp();
}

class Functionalizer : OpBuilder::Listener {
public:
  explicit Functionalizer(func::FuncOp function)
      : function(function), builder(function.front().getTerminator(), this), activity(function),
        log(function), roots(function, builder, activity, patches) {}

  LogicalResult run() {
    auto old = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    for (Operation *op : old)
      if (failed(visit(op)))
        return failure();

    for (OpOperand &result : function.front().getTerminator()->getOpOperands())
      result.set(roots.read(result.get()));
    for (BlockArgument argument : function.getArguments())
      returnState(argument);
    status.addResult(function, "status");
    roots.eraseMarks();
    for (Operation *op : llvm::reverse(old))
      op->erase();
    function->removeAttr(aliasingAttribute);
    return success();
  }

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    activity.visit(op);
  }

  Term read(Value tensor, Operation *user) {
    return {roots.read(tensor), {builder, user->getLoc()}};
  }
  SmallVector<Value> read(ValueRange tensors) {
    return llvm::map_to_vector(tensors, [&](Value tensor) { return roots.read(tensor); });
  }

  LogicalResult visit(Operation *op) {
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<AssignOp, RebindOp, GatherOp, PutOp, CheckOp, WatchOp, GradOp, CustomOp, ExchangeOp,
              LoopOp, Computation, Composite>([&](auto known) { return replay(known); })
        .Default([](Operation *other) {
          return other->emitOpError("is not an op that the importer makes");
        });
  }

  LogicalResult replay(Operation *op) {
    if (isAlias(op))
      return success();
    SmallVector<Value> operands = read(op->getOperands());
    OpSite site(builder, op->getLoc());
    for (auto [operand, tensor] : llvm::zip_equal(operands, op->getOperands()))
      if (Term few = activity.has(operand) ? Term() : log.read({tensor}, site))
        operand = few.reshape(shapeOf(tensor));
    ValueRange results = isa<CopyOp>(op)
                             ? ValueRange(operands)
                             : builder
                                   .create(op->getLoc(), op->getName().getIdentifier(), operands,
                                           op->getResultTypes(), op->getAttrs())
                                   ->getResults();
    for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
      roots.hold(old, result);
    return success();
  }

  LogicalResult replay(GatherOp op) {
    Term index = read(op.getIndex(), op);
    int64_t axis = op.getAxis();
    if (auto lines = index.getDefiningOp<ArrangeOp>();
        lines && lines.getAxes() == ArrayRef(axis) &&
        countOf(lines.getSource()) == index.size(axis))
      index = index.site(lines.getSource());
    Term few = activity.has(roots.read(op.getSource()))
                   ? Term()
                   : log.read({op.getSource(), index, axis}, index.site);
    if (!few)
      return replay(op.getOperation());
    index = read(op.getIndex(), op);
    Term inRange = (index >= 0) & (index < index.likeRuntime(shapeOf(op.getSource())[axis]));
    roots.hold(op, select(inRange, few.reshape(shapeOf(op)), 0));
    return success();
  }

  LogicalResult replay(AssignOp op) {
    Term value = read(op.getValue(), op);
    if (PutOp put = putInPlace(op)) {
      // An index is not checked in a branch that is not taken, so clamp it to the target.
      Term positions = read(put.getPositions(), op);
      int64_t axis = put.getAxis();
      Term last = positions.likeRuntime(shapeOf(put)[axis] - 1);
      log.add({put.getBase(), minimum(maximum(positions, 0), last), axis},
              read(put.getValues(), op));
    } else {
      log.add({op.getTarget()}, value);
    }
    return roots.write(op.getTarget(), value);
  }

  LogicalResult replay(PutOp op) {
    Patches::Edit edit{read(op.getBase(), op), read(op.getPositions(), op),
                       read(op.getValues(), op), op.getAxis()};
    Term result = overwrite(edit.base, edit.values, edit.positions, edit.axis);
    patches.note(result, edit);
    roots.hold(op, result);
    return success();
  }

  /// A check in a custom backward stays an op, until a derivative is built that runs it.
  LogicalResult replay(CheckOp op) {
    Term holds = read(op.getHolds(), op);
    if (op->getParentOp() == function)
      status.add(op, holds);
    else
      CheckOp::create(builder, op.getLoc(), holds, op.getMessage(), op.getGuard(), op.getBounds());
    return success();
  }

  LogicalResult replay(ExchangeOp op) {
    Term ready = read(op.getReady(), op);
    if (op->getParentOp() == function)
      ready = status.andNoFailure(ready);
    roots.hold(op, ready.site.infer<ExchangeOp>(roots.read(op.getSource()), ready, op.getNumber()));
    return success();
  }

  LogicalResult replay(WatchOp op) { return success(bool(roots.markOf(op))); }

  LogicalResult replay(GradOp op) {
    SmallVector<Value> outputs = read(op.getOutputs()), cotangents = read(op.getCotangents());
    auto marks = llvm::map_to_vector(
        op.getInputs(), [&](Value input) { return roots.markOf(input.getDefiningOp<WatchOp>()); });
    Block::iterator last = std::prev(builder.getInsertionPoint());
    FailureOr<SmallVector<Value>> gradients = buildGradients(builder, outputs, cotangents, marks);
    if (failed(gradients))
      return failure();
    if (op->getParentOp() == function)
      status.takeChecks({std::next(last), builder.getInsertionPoint()});
    for (auto [result, gradient, mark] : llvm::zip_equal(op.getResults(), *gradients, marks))
      roots.hold(result, gradient ? gradient : Term(mark, {builder, op.getLoc()}).like(0));
    return success();
  }

  LogicalResult replay(CustomOp op) {
    auto made = CustomOp::create(builder, op.getLoc(), op.getResultTypes(), read(op.getValues()),
                                 read(op.getInputs()), op.getIdAttr(), op.getRefusalAttr());
    for (auto [old, result] : llvm::zip_equal(op.getResults(), made.getResults()))
      roots.hold(old, result);
    if (op.getBackward().empty())
      return success();

    Block &old = op.getBackward().front(), &body = made.getBackward().emplaceBlock();
    for (BlockArgument argument : old.getArguments()) {
      roots.hold(argument, body.addArgument(argument.getType(), argument.getLoc()));
      activity.add(body.getArguments().back()); // A second derivative may flow into it.
    }
    OpBuilder::InsertionGuard back(builder);
    builder.setInsertionPointToEnd(&body);
    for (Operation &step : old.without_terminator())
      if (failed(visit(&step)))
        return failure();
    GradientsOp::create(builder, op.getLoc(), read(old.getTerminator()->getOperands()));
    return success();
  }

  /// The body may write to the carried values, which are its own, but to no other argument.
  LogicalResult replay(LoopOp op) {
    OpSite site(builder, op.getLoc());
    SmallVector<Term> initial = site(read(op.getInitial())),
                      sequences = site(read(op.getSequences())),
                      invariants = site(read(op.getInvariants()));
    bool replayed = false;
    auto step = [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
      for (auto [old, value] : llvm::zip_equal(
               op.getBody()->getArguments(), llvm::concat<const Term>(carried, sliced, invariants)))
        roots.hold(old, value);
      for (auto [slice, sequence] : llvm::zip_equal(sliced, sequences))
        if (activity.has(sequence))
          activity.add(slice);
      for (Term state : carried) // Any step may give it a gradient path.
        if (isInexact(state.element()))
          activity.add(state);
      replayed = llvm::all_of(op.getBody()->without_terminator(),
                              [&](Operation &each) { return succeeded(visit(&each)); });
      return replayed ? site(read(op.yielded())) : SmallVector<Term>(carried);
    };
    LoopOp made = buildLoop(site, initial, sequences, op.length(), op.getReverse(), step);
    if (llvm::any_of(op.getBody()->getArguments().drop_front(op.carries()),
                     [&](Value argument) { return roots.wasWritten(argument); }))
      return refuse(op.getLoc(), "the body of this loop writes to memory that outlives it",
                    "make that tensor a carried value or an output of the loop");
    Activity inside = activity.inside(made);
    for (Operation &step : *made.getBody())
      if (isa<DetachOp, GraftOp>(step) &&
          llvm::none_of(step.getOperands(), [&](Value x) { return inside.has(x); }))
        step.getResult(0).replaceAllUsesWith(step.getOperand(0));
    for (auto [old, result] : llvm::zip(op.getResults(), made.getResults()))
      roots.hold(old, result);
    return success(replayed);
  }

  LogicalResult replay(RebindOp op) {
    Value tensor = op.getTensor(), path = roots.read(tensor);
    if (activity.has(path) && path.getType() != op.getType())
      return refuse(op.getLoc(),
                    "cannot give a new shape or dtype to a tensor that requires a gradient",
                    "assign to its .data before compiling");
    roots.setPath(op, path);
    // Find the input that was rebound. It may be seen as a complex tensor, or have been rebound
    // before.
    while (auto watch = tensor.getDefiningOp<WatchOp>())
      tensor = watch.getSource();
    if (auto pairs = tensor.getDefiningOp<AsComplexOp>();
        pairs && isInput(pairs.getSource()) && portOf(pairs.getSource()).complex)
      tensor = pairs.getSource();
    if (isInput(tensor))
      rebound[tensor] = op;
    for (auto &[input, latest] : rebound)
      if (latest == tensor)
        latest = op;
    return success();
  }

  void returnState(BlockArgument argument) {
    Port port = portOf(argument);
    if (roots.wasWritten(argument)) {
      Value value = roots.read(argument);
      bool takesCotangent = activity.has(value) && !port.isLeaf();
      if (takesCotangent || failed(patches.addResults(function, argument, value, log)))
        addResult(function, value, port.as(Role::Update));
    }
    if (Value latest = rebound.lookup(argument)) {
      Term memory = read(latest, latest.getDefiningOp());
      bool complex = isComplex(memory);
      memory = complex ? asReal(memory) : memory;
      Port fresh = Port::dense(Role::Rebind, port.name, memory.shape(), complex);
      bool alike = fresh.shape == port.shape && fresh.complex == port.complex;
      addResult(function, memory, alike ? port.as(Role::Rebind) : fresh);
    }
  }

  bool isInput(Value value) { return llvm::is_contained(function.getArguments(), value); }
  static Port portOf(Value argument) { return argumentPort(cast<BlockArgument>(argument)); }

  func::FuncOp function;
  OpBuilder builder;
  Activity activity;
  Patches patches;
  WriteLog log;
  Roots roots;
  Status status;
  DenseMap<Value, Value> rebound; ///< What each input's `.data` was last set to.
};

struct Functionalize : impl::FunctionalizeBase<Functionalize> {
  LogicalResult run(ModuleOp module) override {
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal() && failed(Functionalizer(function).run()))
        return failure();
    simplify(module);
    // A custom backward may turn zeros into anything, so it must not run for a step whose state
    // nothing reads. Once each cycle is a loop of its own, simplification drops such steps.
    SmallVector<LoopOp> loops;
    module.walk([&](LoopOp loop) {
      if (!loop.getOps<CustomOp>().empty())
        loops.push_back(loop);
    });
    llvm::for_each(loops, distribute);
    if (!loops.empty())
      simplify(module);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
