// Every imported tensor is a root, which owns memory, or a chain of aliases that ends in one. This
// pass tracks what each root holds. A read replays the chain on the root's current value; a write
// runs the chain backwards to give the root a new one.

#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/functionalize/Hazards.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_FUNCTIONALIZE
#include "SsmPasses.h.inc"

namespace {

/// An alias that shares its operand's memory but not its gradient path.
bool cutsPath(Operation *op) { return isa_and_present<DetachOp, RebindOp>(op); }
bool isAlias(Operation *op) { return isa_and_present<Aliasing>(op) || cutsPath(op); }

class Functionalizer : OpBuilder::Listener {
public:
  explicit Functionalizer(func::FuncOp function)
      : function(function), builder(function.front().getTerminator(), this), activity(function),
        hazards(activity) {}

  LogicalResult run() {
    for (Value argument : function.getArguments())
      held[argument] = argument;
    auto old = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    for (Operation *op : old)
      if (failed(visit(op)))
        return failure();

    for (OpOperand &result : function.front().getTerminator()->getOpOperands())
      result.set(read(result.get()));
    if (failed(returnState()))
      return failure();
    for (Operation *op : llvm::reverse(old))
      op->erase();
    return success();
  }

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    activity.visit(op);
  }

  LogicalResult visit(Operation *op) {
    Site site(builder, op->getLoc());
    if (auto assign = dyn_cast<AssignOp>(op))
      return write(assign, assign.getTarget(), site(read(assign.getValue())), false);
    if (auto rebind = dyn_cast<RebindOp>(op))
      return visit(rebind);
    if (isAlias(op))
      return success();
    if (!isa<Computation>(op))
      return op->emitOpError("is not an op that the importer makes");

    Value result = op->getResult(0);
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return read(x); });
    held[result] = isa<CopyOp>(op) ? operands[0]
                                   : site.remake(op, operands, shapeOf(result), elementOf(result));
    Operation *made = held[result].getDefiningOp();
    if (!isa<CopyOp>(op))
      for (auto [old, operand] : llvm::zip_equal(op->getOperands(), operands))
        hazards.touch(rootOf(old), made, operand);
    else if (made && made->getLoc() == op->getLoc())
      hazards.touch(result, made, held[result]);
    return success();
  }

  LogicalResult visit(RebindOp op) {
    Value tensor = op.getTensor(), path = read(tensor);
    if (activity.has(path) && path.getType() != op.getType())
      return refuse(op, "cannot give a new shape or dtype to a tensor that requires a gradient",
                    "assign to its .data before compiling");
    paths[op] = path;
    // The caller knows this tensor as an input: directly, as a complex one, or through a rebinding.
    if (auto pairs = tensor.getDefiningOp<AsComplexOp>();
        pairs && isa<BlockArgument>(pairs.getSource()) && portOf(pairs.getSource()).complex)
      tensor = pairs.getSource();
    if (isa<BlockArgument>(tensor))
      rebound[tensor] = op;
    for (auto &[input, latest] : rebound)
      if (latest == tensor)
        latest = op;
    return success();
  }

  Value read(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!isAlias(op))
      return held.at(tensor);
    Term base(read(op->getOperand(0)), {builder, op->getLoc()});
    if (!cutsPath(op))
      return base.site.remake(op, base, shapeOf(tensor), elementOf(tensor));
    return onPath(base, paths.lookup(tensor));
  }

  /// The elements of `value`, with the gradient path of `path` if that has one.
  Term onPath(Term value, Value path) {
    if (activity.has(path))
      return apply<GraftOp>(value, path);
    return activity.has(value) ? detach(value) : value;
  }

  LogicalResult write(AssignOp assign, Value tensor, Term value, bool unversioned) {
    Operation *op = tensor.getDefiningOp();
    if (!isAlias(op)) {
      hazards.overwrite(tensor, assign.getLoc(), unversioned);
      held[tensor] = value;
      writes.try_emplace(tensor, assign);
      return success();
    }
    Term base = value.site(read(op->getOperand(0)));
    Value updated;
    if (cutsPath(op)) {
      paths[tensor] = value;
      updated = onPath(value, base);
      unversioned |= op->hasAttr("unversioned");
    } else {
      updated = cast<Aliasing>(op).writeBack(base, value);
    }
    if (!updated)
      return refuse(assign, "cannot write to an expanded tensor, whose elements share memory",
                    "clone() it first");
    return write(assign, op->getOperand(0), value.site(updated), unversioned);
  }

  /// Written and rebound inputs become results, for the caller to commit.
  LogicalResult returnState() {
    for (Value argument : function.getArguments()) {
      Port port = portOf(argument);
      if (AssignOp assign = writes.lookup(argument)) {
        if (std::optional<std::string> other = overlapping(argument))
          return refuse(assign,
                        "cannot yet write to " + port.name + ", which shares memory with " + *other,
                        "give each of them memory of its own, with clone()");
        addResult(function, held[argument], port.as(Role::Update));
      }
      if (Value latest = rebound.lookup(argument)) {
        Term memory(read(latest), {builder, latest.getLoc()});
        Port fresh{Role::Rebind, port.name};
        fresh.complex = isComplex(memory);
        memory = fresh.complex ? asReal(memory) : memory;
        fresh.shape = Shape(memory.shape());
        fresh.strides = denseStrides(fresh.shape);
        addResult(function, memory,
                  fresh.shape == port.shape && fresh.complex == port.complex ? port.as(Role::Rebind)
                                                                             : fresh);
      }
    }
    return success();
  }

  /// The name of another input in the same storage, or "itself" if its own elements may overlap.
  std::optional<std::string> overlapping(Value argument) {
    Port port = portOf(argument);
    int64_t reach = 0;
    Shape order = allAxes(rankOf(argument));
    llvm::sort(order, [&](int64_t a, int64_t b) { return port.strides[a] < port.strides[b]; });
    for (int64_t axis : order) {
      if (port.shape[axis] > 1 && port.strides[axis] <= reach)
        return "itself";
      reach += (port.shape[axis] - 1) * port.strides[axis];
    }
    for (Value other : function.getArguments())
      if (other != argument && port.storage >= 0 && portOf(other).storage == port.storage)
        return portOf(other).name;
    return std::nullopt;
  }

  Port portOf(Value argument) {
    return argumentPort(function, cast<BlockArgument>(argument).getArgNumber());
  }

  static Value rootOf(Value tensor) {
    while (isAlias(tensor.getDefiningOp()))
      tensor = tensor.getDefiningOp()->getOperand(0);
    return tensor;
  }

  static LogicalResult refuse(Operation *op, const Twine &problem, StringRef advice) {
    (emitError(op->getLoc()) << problem).attachNote() << advice;
    return failure();
  }

  func::FuncOp function;
  OpBuilder builder;
  Activity activity;
  Hazards hazards;
  DenseMap<Value, Value> held;      ///< What each root holds now.
  DenseMap<Value, Value> paths;     ///< The gradient path of each alias that has its own.
  DenseMap<Value, AssignOp> writes; ///< The first write to each root.
  DenseMap<Value, Value> rebound;   ///< What each input's `.data` was last set to.
};

struct Functionalize : impl::FunctionalizeBase<Functionalize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(Functionalizer(function).run()))
        return signalPassFailure();
    if (failed(verifyContract(getOperation(), Contract::Functional)))
      return signalPassFailure();
    simplify(getOperation());
  }
};

} // namespace
} // namespace mlir::ssm
