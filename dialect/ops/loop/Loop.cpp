#include "dialect/ops/loop/Loop.h"

namespace mlir::ssm {
namespace {

/// Makes each value from outside `body` a further argument of it, and returns those values.
SmallVector<Value> captureInvariants(Block &body) {
  llvm::MapVector<Value, Value> captured;
  body.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (Value value = use.get(); !body.getParent()->isAncestor(value.getParentRegion())) {
        Value &argument = captured[value];
        if (!argument)
          argument = body.addArgument(value.getType(), value.getLoc());
        use.set(argument);
      }
  });
  return llvm::to_vector(captured.keys());
}

} // namespace

LoopOp buildLoop(OpSite site, ArrayRef<Term> initial, ArrayRef<Term> sequences, Extent steps,
                 bool reverse, StepBuilder step) {
  // The operands and results are known only once the body is, so that is built in a draft.
  OpBuilder &builder = *site.builder;
  OpBuilder unheard(builder.getInsertionBlock(), builder.getInsertionPoint()),
      detached(builder.getContext());
  auto create = [&](OpBuilder &at, TypeRange types, ValueRange invariants) {
    return LoopOp::create(at, site.location, types, llvm::to_vector_of<Value>(initial),
                          llvm::to_vector_of<Value>(sequences), invariants, steps, reverse,
                          FlatSymbolRefAttr());
  };
  LoopOp draft = create(unheard, {}, {});
  Block &body = draft.getStep().emplaceBlock();
  auto addArgument = [&](ArrayRef<Extent> shape, Type element) {
    return site(body.addArgument(tensorType(shape, element), site.location));
  };
  SmallVector<Term> carried, sliced;
  for (Term x : initial)
    carried.push_back(addArgument(x.shape(), x.element()));
  for (Term x : sequences)
    sliced.push_back(addArgument(x.shape().drop_front(), x.element()));

  SmallVector<Value> yielded;
  SmallVector<CheckOp> checks;
  {
    OpBuilder::InsertionGuard back(builder);
    builder.setInsertionPointToEnd(&body);
    llvm::append_range(yielded, step(carried, sliced));
    checks = llvm::to_vector(body.getOps<CheckOp>());
    for (CheckOp check : checks) {
      builder.setInsertionPoint(check);
      Term holds = OpSite(builder, check.getLoc())(check.getHolds());
      yielded.push_back(apply<CopyOp>(holds.min(allAxes(holds.rank()))));
      check->remove();
    }
    builder.setInsertionPointToEnd(&body);
    NextOp::create(builder, site.location, yielded);
  }

  SmallVector<Type> types;
  for (auto [place, value] : llvm::enumerate(yielded))
    types.push_back(tensorType(replaced(shapeOf(value), 0, 0, steps + (place < initial.size())),
                               elementOf(value)));
  LoopOp loop = create(detached, types, captureInvariants(body));
  loop.getStep().takeBody(draft.getStep());
  IRRewriter(builder).eraseOp(draft); // A listener has heard of it as the parent of the step's ops.
  builder.insert(loop);
  for (auto [check, holds] : llvm::zip(checks, loop.getResults().take_back(checks.size()))) {
    check->setOperand(0, holds);
    builder.insert(check);
  }
  return loop;
}

IRMapping copyStep(OpSite site, LoopOp loop, ArrayRef<Term> carried, ArrayRef<Term> sliced,
                   ArrayRef<Term> invariants) {
  IRMapping mapping;
  for (auto [argument, value] : llvm::zip_equal(
           loop.getBody()->getArguments(), llvm::concat<const Term>(carried, sliced, invariants)))
    mapping.map(Value(argument), Value(value));
  for (Operation &op : loop.getBody()->without_terminator())
    site.builder->clone(op, mapping);
  return mapping;
}

void unroll(LoopOp loop) {
  OpBuilder builder(loop);
  OpSite site(builder, loop.getLoc());
  SmallVector<Term> carried = site(loop.getInitial());
  SmallVector<SmallVector<Term>> slices(loop.getNumResults());
  for (auto [all, initial] : llvm::zip(slices, carried))
    all.push_back(initial);
  for (int64_t done : llvm::seq<int64_t>(loop.length())) {
    int64_t t = loop.getReverse() ? int64_t(loop.length()) - 1 - done : done;
    auto sliced =
        llvm::map_to_vector(site(loop.getSequences()), [&](Term x) { return x.pick(0, t); });
    SmallVector<Term> yielded =
        site(loop.yielded(), copyStep(site, loop, carried, sliced, site(loop.getInvariants())));
    for (auto [all, value] : llvm::zip_equal(slices, yielded))
      all.push_back(value);
    carried.assign(yielded.begin(), yielded.begin() + loop.carries());
  }
  for (auto [result, all] : llvm::zip_equal(loop.getResults(), slices)) {
    if (loop.getReverse())
      std::ranges::reverse(all);
    result.replaceAllUsesWith(stack(all, 0));
  }
  loop.erase();
}

void report(Location location, Extent steps, const Twine &outcome) {
  emitRemark(location) << raisedRemark << "loop of " << steps.hint() << " steps " << outcome;
}

DenseSet<Value> valuesBehind(LoopOp loop, function_ref<bool(unsigned)> wanted,
                             function_ref<SmallVector<Value>(Operation *)> follow) {
  DenseSet<Value> found;
  for (auto [place, value] : llvm::enumerate(loop.yielded()))
    if (wanted(place))
      found.insert(place < loop.carries() ? loop.carried()[place] : value);
  for (size_t before = 0; before != found.size();) {
    before = found.size();
    for (auto [carried, next] : llvm::zip(loop.carried(), loop.yielded()))
      if (found.contains(carried))
        found.insert(next);
    for (Operation &op : llvm::reverse(loop.getBody()->without_terminator()))
      if (llvm::any_of(op.getResults(), [&](Value result) { return found.contains(result); }))
        found.insert_range(follow(&op));
  }
  return found;
}

SmallVector<Value> inputsOf(Operation *op) {
  SmallVector<Value> inputs;
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (operand.getParentBlock() == op->getBlock())
        inputs.push_back(operand);
  });
  return inputs;
}

Term LoopOp::historyOf(Term start, Term after) {
  Term edge = start.reshape(resized(after.shape(), 0, 1));
  return getReverse() ? concat({after, edge}, 0) : concat({edge, after}, 0);
}

} // namespace mlir::ssm
