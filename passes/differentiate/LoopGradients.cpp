#include "passes/differentiate/LoopGradients.h"

#include "dialect/launch/FusionRoots.h"
#include "dialect/ops/loop/Distribution.h"
#include "passes/Simplify.h"
#include "passes/differentiate/Reverse.h"

namespace mlir::ssm {
namespace {

/// Whether backward loads this value of a step rather than compute it again. A product or a sum
/// must be loaded, since another kernel could round it differently.
bool isWorthStacking(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto pointwise = dyn_cast<Pointwise>(op))
    return pointwise.cost() >= Pointwise::costOfFunction;
  if (auto slice = dyn_cast<SliceOp>(op))
    return slice.getSource().getDefiningOp<ContractOp>();
  // A step stores the operand of a reshape that merges in any case.
  return isAliasingReshape(op) ||
         !isa<Reindexing, ConstantOp, IotaOp, ConcatOp, AsRealOp, AsComplexOp, CustomOp>(op);
}

/// Copies `loop` with `values` as its outputs, and moves its users to the copy. Simplification
/// later drops the outputs that backward does not read.
LoopOp copyStacking(OpBuilder builder, LoopOp loop, ArrayRef<Value> values) {
  builder.setInsertionPoint(loop);
  OpSite site(builder, loop.getLoc());
  LoopOp copy = buildLoop(
      site, site(loop.getInitial()), site(loop.getSequences()), loop.length(), loop.getReverse(),
      [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
        return site(values, copyStep(site, loop, carried, sliced, site(loop.getInvariants())));
      });
  loop->replaceAllUsesWith(copy.getResults().take_front(loop.getNumResults()));
  return copy;
}

/// The body's values that a cotangent reaches, at any step.
DenseSet<Value> reachedValues(LoopOp loop, ArrayRef<Value> cotangents, const Activity &inside) {
  auto activeOperands = [&](Operation *op) {
    SmallVector<Value> active;
    for (OpOperand &operand : op->getOpOperands())
      if (inside.flowsInto(operand))
        active.push_back(operand.get());
    return active;
  };
  return valuesBehind(
      loop, [&](unsigned place) { return bool(cotangents[place]); }, activeOperands);
}

} // namespace

FailureOr<SmallVector<Value>> buildLoopGradients(OpBuilder &builder, LoopOp loop,
                                                 ArrayRef<Value> cotangents,
                                                 const Activity &activity) {
  OpSite site(builder, loop.getLoc());
  Activity inside = activity.inside(loop);
  DenseSet<Value> reached = reachedValues(loop, cotangents, inside);
  // The arguments that get a gradient. The carries among them come first, and backward carries
  // their cotangents.
  auto wanted = llvm::filter_to_vector(loop.getBody()->getArguments(), [&](Value argument) {
    return reached.contains(argument) && inside.has(argument);
  });
  SmallVector<Term> initial;
  for (BlockArgument argument : wanted)
    if (argument.getArgNumber() < loop.carries())
      initial.push_back(site(argument).like(0));

  SmallVector<Value> saved(loop.yielded());
  for (Operation &op : loop.getBody()->without_terminator())
    for (Value value : op.getResults())
      if (isWorthStacking(value) && !llvm::is_contained(saved, value))
        saved.push_back(value);
  LoopOp forward = copyStacking(builder, loop, saved);

  SmallVector<Term> sequences;
  for (Value history : forward.getResults().take_front(loop.carries()))
    sequences.push_back(loop.beforeSteps(site(history)));
  sequences.append(site(loop.getSequences()));
  size_t savedStart = sequences.size(), cotangentsStart = savedStart + saved.size();
  auto addSteps = [&](size_t place, Value all) {
    sequences.push_back(place < loop.carries() ? loop.afterSteps(site(all)) : site(all));
  };
  for (auto [place, all] : llvm::enumerate(forward.getResults()))
    addSteps(place, all);
  for (auto [place, g] : llvm::enumerate(cotangents))
    if (g)
      addSteps(place, g);

  bool differentiated = false;
  auto step = [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
    // Two invariants may be one value, and each needs its own share of the gradient.
    auto invariants = llvm::map_to_vector<4>(site(loop.getInvariants()), apply<CopyOp>);
    IRMapping copies = copyStep(site, loop, sliced.take_front(loop.carries()),
                                sliced.slice(loop.carries(), loop.sliced().size()), invariants);
    SmallVector<Value> outputs, given;
    for (auto [argument, g] : llvm::zip(wanted, carried)) {
      outputs.push_back(copies.lookup(loop.yielded()[argument.getArgNumber()]));
      given.push_back(g);
    }
    llvm::append_range(given, sliced.drop_front(cotangentsStart));
    for (auto [value, g] : llvm::zip_equal(loop.yielded(), cotangents))
      if (g)
        outputs.push_back(copies.lookup(value));
    auto inputs = llvm::map_to_vector(wanted, [&](Value x) { return copies.lookup(x); });
    FailureOr<SmallVector<Value>> gradients = buildGradients(builder, outputs, given, inputs);
    differentiated = succeeded(gradients);

    SmallVector<Term> shares;
    for (auto [place, input] : llvm::enumerate(inputs))
      shares.push_back(differentiated && (*gradients)[place] ? site((*gradients)[place])
                                                             : site(input).like(0));
    for (auto [value, loaded] : llvm::zip(saved, sliced.drop_front(savedStart)))
      if (value.getDefiningOp())
        copies.lookup(value).replaceAllUsesWith(loaded);
    for (Term copy : invariants)
      copy.replaceAllUsesWith(copy.getDefiningOp()->getOperand(0));
    return shares;
  };
  LoopOp backward = buildLoop(site, initial, sequences, loop.length(), !loop.getReverse(), step);
  if (!differentiated)
    return failure();
  simplify(backward);

  OpBuilder before = builder;
  before.setInsertionPoint(backward);
  Distribution distribution(before, backward);
  SmallVector<Value> gradients(loop.getNumOperands());
  for (auto [place, argument] : llvm::enumerate(wanted)) {
    unsigned number = argument.getArgNumber();
    if (!activity.has(loop.getOperand(number)))
      continue;
    Term share = number < savedStart ? distribution.result(place) : distribution.total(place);
    if (number < loop.carries()) {
      share = backward.atEnd(site(share));
      if (Value g = cotangents[number])
        share = share + loop.atStart(site(g));
    }
    gradients[number] = share;
  }
  for (OpResult holds : backward.getResults().drop_front(wanted.size()))
    holds.replaceAllUsesWith(distribution.result(holds.getResultNumber()));
  backward.erase();
  return gradients;
}

} // namespace mlir::ssm
