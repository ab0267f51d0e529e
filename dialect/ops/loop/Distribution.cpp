#include "dialect/ops/loop/Distribution.h"

#include "dialect/launch/FusionRoots.h"
#include "dialect/ops/Match.h"

namespace mlir::ssm {
namespace {

/// The same axes, once time has become axis 0.
Axes afterTime(ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [](int64_t axis) { return axis < 0 ? axis : axis + 1; });
}

Axes withTime(ArrayRef<int64_t> axes) { return replaced(afterTime(axes), 0, 0, int64_t(0)); }

/// The sum along axis 0. A product takes it over, so that its terms are never stored.
Term sumOverTime(Term all) {
  Embedded terms(all);
  if (terms.as<MulOp>()) { // The outer products of a batch of one.
    Embedded a = terms.operand(0), b = terms.operand(1);
    auto labelsOf = [&](const Embedded &x) {
      return llvm::map_to_vector(x.axes,
                                 [&](int64_t axis) { return axis ? axis - 1 : all.rank(); });
    };
    if (a.variesAlong(0) && b.variesAlong(0))
      return contract(all.site(a.value), labelsOf(a), all.site(b.value), labelsOf(b),
                      all.shape().drop_front())
          .to(all.element());
  }
  auto product = terms.as<ContractOp>();
  if (!product || !terms.variesAlong(0))
    return all.sum(0);
  Axes labels;
  for (int64_t label : allAxes(int64_t(product.labelSizes().size()))) {
    bool kept = label < rankOf(product) && terms.axes[label] > 0;
    labels.push_back(kept ? terms.axes[label] - 1 : all.rank() + label);
  }
  OpSite site(*all.site.builder, product.getLoc());
  return contract(site(product.getLhs()), picked(labels, product.getLhsLabels()),
                  site(product.getRhs()), picked(labels, product.getRhsLabels()),
                  all.shape().drop_front());
}

} // namespace

Distribution::Distribution(OpBuilder &builder, LoopOp loop)
    : builder(builder), loop(loop), histories(loop.carries()) {
  varying.insert_range(loop.carried());
  varying.insert_range(loop.sliced());
  for (auto [argument, operand] : llvm::drop_begin(
           llvm::zip_equal(loop.getBody()->getArguments(), loop.getOperands()), loop.carries()))
    made[argument] = operand;
  // A custom backward need not be linear, so its calls cannot be merged into one.
  for (Operation &op : loop.getBody()->without_terminator())
    if (op.walk([](CustomOp) { return WalkResult::interrupt(); }).wasInterrupted() ||
        llvm::any_of(inputsOf(&op), [&](Value input) { return varying.contains(input); }))
      varying.insert_range(op.getResults());
  findCycles();
}

/// A value is on a cycle if it depends on a carry that, at some later step, depends on it.
void Distribution::findCycles() {
  using Carries = llvm::BitVector;
  DenseMap<Value, Carries> sources, targets;
  auto flow = [&](DenseMap<Value, Carries> &sets, ValueRange from, ValueRange to) {
    Carries all(loop.carries());
    for (Value value : from)
      all |= sets.lookup(value);
    for (Value value : to)
      sets[value] |= all;
  };
  for (unsigned carry : llvm::seq(loop.carries()))
    sources[loop.carried()[carry]] = Carries(loop.carries()).set(carry);
  for (Operation &op : loop.getBody()->without_terminator())
    flow(sources, inputsOf(&op), op.getResults());

  for (unsigned carry : llvm::seq(loop.carries()))
    targets[loop.yielded()[carry]] |= sources[loop.carried()[carry]];
  for (unsigned round = 0; round <= loop.carries(); ++round) {
    for (Operation &op : llvm::reverse(loop.getBody()->without_terminator())) {
      flow(targets, op.getResults(), op.getResults());
      flow(targets, op.getResults(), inputsOf(&op));
    }
    for (auto [carried, next] : llvm::zip(loop.carried(), loop.yielded()))
      flow(targets, carried, next);
  }

  auto reaches = [&](unsigned from, unsigned to) {
    Carries reached = targets.lookup(loop.carried()[from]);
    return !reached.empty() && reached[to];
  };
  for (auto &[value, carries] : sources)
    if (int own = (carries &= targets.lookup(value)).find_first(); own >= 0)
      cycles[value] = int(*llvm::find_if(llvm::seq(loop.carries()), [&](unsigned first) {
        return reaches(first, own) && reaches(own, first);
      }));
}

Term Distribution::result(unsigned index) {
  return index < loop.carries() ? history(index) : stacked(loop.yielded()[index]);
}

Term Distribution::history(unsigned carry) {
  OpSite site(builder, loop.getLoc());
  if (!histories[carry] && cycleOf(loop.carried()[carry]) != noCycle)
    buildPart(loop.carried()[carry]);
  if (!histories[carry]) // The carry only delays a value by one step.
    histories[carry] =
        loop.historyOf(site(loop.getInitial()[carry]), stacked(loop.yielded()[carry]));
  return site(histories[carry]);
}

Term Distribution::outside(Value value) {
  OpSite site(builder, value.getLoc());
  if (made.contains(value))
    return site(made[value]);
  Operation *op = value.getDefiningOp();
  if (!op) {
    Value before = loop.beforeSteps(history(cast<BlockArgument>(value).getArgNumber()));
    made[value] = before;
  } else if (!varying.contains(value)) {
    IRMapping mapping;
    for (Value operand : op->getOperands())
      mapping.map(operand, Value(outside(operand)));
    for (auto [old, copy] : llvm::zip(op->getResults(), builder.clone(*op, mapping)->getResults()))
      made[old] = copy;
  } else if (Term all = cycleOf(value) == noCycle ? batched(op) : viewOfStack(value)) {
    made[value] = all;
  } else {
    buildPart(value);
  }
  return site(made[value]);
}

Term Distribution::stacked(Value value) {
  return outside(value).broadcast(replaced(shapeOf(value), 0, 0, loop.length()));
}

/// The use of a value on a cycle as a piece of a concat on the same one, if it has such a use.
OpOperand *Distribution::joiningUse(Value value) const {
  for (OpOperand &use : value.getUses())
    if (auto whole = dyn_cast<ConcatOp>(use.getOwner());
        whole && cycleOf(value) != noCycle && cycleOf(whole) == cycleOf(value))
      return &use;
  return nullptr;
}

/// Whether a value on a cycle lies within another, so that stacking both would store it twice.
bool Distribution::isViewOfStack(Value value) const {
  auto arranged = value.getDefiningOp<ArrangeOp>();
  return joiningUse(value) || value.getDefiningOp<ReshapeOp>() ||
         (arranged && arranged.keepsOrder());
}

Term Distribution::viewOfStack(Value value) {
  OpOperand *use = joiningUse(value);
  if (!use)
    return isViewOfStack(value) ? batched(value.getDefiningOp()) : Term();
  auto whole = cast<ConcatOp>(use->getOwner());
  return outside(whole).slice(whole.getAxis() + 1, whole.startOf(use->getOperandNumber()),
                              shapeOf(value)[whole.getAxis()]);
}

/// The op for all steps at once, or null if it has no such form.
Term Distribution::batched(Operation *op) {
  if (auto product = dyn_cast<ContractOp>(op))
    return batchedProduct(product);
  if (auto lookup = dyn_cast<GatherOp>(op); lookup && !varying.contains(lookup.getSource()))
    return batchedLookup(lookup);
  auto axis = op->getAttrOfType<IntegerAttr>("axis");
  if (!isa<Computation>(op) ||
      !(axis || isa<Pointwise, Reindexing, Reduction, AsRealOp, AsComplexOp>(op)))
    return {};

  Value old = op->getResult(0);
  Shape shape = replaced(shapeOf(old), 0, 0, loop.length());
  if (auto arrange = dyn_cast<ArrangeOp>(op))
    return stacked(arrange.getSource()).arrange(withTime(arrange.getAxes()), shape);
  if (isa<ReshapeOp>(op))
    return stacked(op->getOperand(0)).reshape(shape);
  auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value { return stacked(x); });
  Term all = OpSite(builder, op->getLoc()).remake(op, operands, shape, elementOf(old));
  if (axis)
    all.getDefiningOp()->setAttr("axis", builder.getI64IntegerAttr(axis.getInt() + 1));
  if (auto reduction = dyn_cast<Reduction>(op))
    all.getDefiningOp()->setAttr("axes",
                                 builder.getDenseI64ArrayAttr(afterTime(reduction.getAxes())));
  return all;
}

/// Time becomes one more label of the operands that vary.
Term Distribution::batchedProduct(ContractOp op) {
  auto labelsOf = [&](unsigned side) {
    return (varying.contains(op.getOperand(side)) ? withTime : afterTime)(op.labelsOf(side));
  };
  OpSite site(builder, op.getLoc());
  Term lhs = site(outside(op.getLhs())), rhs = site(outside(op.getRhs()));
  return contract(lhs, labelsOf(0), rhs, labelsOf(1), replaced(shapeOf(op), 0, 0, loop.length()));
}

/// The steps' indices lie end to end, so that the table's gradient has no copy for each step.
Term Distribution::batchedLookup(GatherOp op) {
  auto axis = int64_t(op.getAxis());
  Term index = stacked(op.getIndex()).moveAxis(0, axis).merge(axis, 2);
  Term found = gather(OpSite(builder, op.getLoc())(outside(op.getSource())), index, axis);
  return found.split(axis, {loop.length(), shapeOf(op)[axis]}).moveAxis(axis, 0);
}

/// The sum moves up through linear ops, until a product or a scatter takes it over.
Term Distribution::totalOf(Value value) {
  Operation *op = value.getDefiningOp();
  OpSite site(builder, value.getLoc());
  if (op && varying.contains(value) && cycleOf(value) == noCycle) {
    if (auto spread = dyn_cast<ScatterOp>(op); spread && spread.getCombine() == Combine::Sum) {
      auto axis = int64_t(spread.getAxis());
      auto endToEnd = [&](Value x) { return stacked(x).moveAxis(0, axis).merge(axis, 2); };
      Term index = endToEnd(spread.getIndex());
      return scatter(site(endToEnd(spread.getSource())), index, axis, shapeOf(value)[axis]);
    }
    if (isa<AddOp, ConvertOp, ConcatOp, ConjOp, NegOp, Reindexing, SumOp>(op) &&
        isInexact(elementOf(op->getOperand(0)))) {
      auto totals =
          llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value { return totalOf(x); });
      return site.remake(op, totals, shapeOf(value), elementOf(value));
    }
  }
  return sumOverTime(stacked(value));
}

/// Whether a part computes this value itself, since that is cheaper than to store it for all steps.
bool Distribution::isRepeatedInside(Value value) const {
  Operation *op = value.getDefiningOp();
  auto pointwise = dyn_cast_if_present<Pointwise>(op);
  return op && cycleOf(value) == noCycle &&
         (isLinearView(op) || isa<ConstantOp, IotaOp>(op) ||
          (pointwise && pointwise.cost() <= Pointwise::freeCost && varying.contains(value)));
}

/// Builds the loop of the cycle that `member` is on, or of its op alone if it is on none.
void Distribution::buildPart(Value member) {
  int cycle = cycleOf(member);
  auto isOwn = [&](Value value) {
    return cycle == noCycle ? value.getDefiningOp() == member.getDefiningOp()
                            : cycleOf(value) == cycle;
  };
  auto carries = llvm::filter_to_vector(
      llvm::seq(loop.carries()), [&](unsigned carry) { return isOwn(loop.carried()[carry]); });

  SmallVector<Operation *> ops;
  SetVector<Value> needed;
  SmallVector<Value> yielded;
  for (unsigned carry : carries)
    yielded.push_back(loop.yielded()[carry]);
  for (Operation &op : llvm::reverse(loop.getBody()->without_terminator())) {
    Value first = op.getResult(0);
    if (!isOwn(first) && !(isRepeatedInside(first) && needed.remove(first)))
      continue;
    ops.push_back(&op);
    needed.insert_range(llvm::make_filter_range(inputsOf(&op), std::not_fn(isOwn)));
    for (Value value : op.getResults())
      if (isOwn(value) && !isViewOfStack(value) && !llvm::is_contained(yielded, value))
        yielded.push_back(value);
  }

  OpSite site(builder, cycle == noCycle ? member.getLoc() : loop.getLoc());
  IRMapping mapping;
  SmallVector<Term> initial, sequences;
  SmallVector<Value> arguments;
  for (unsigned carry : carries) {
    initial.push_back(site(loop.getInitial()[carry]));
    arguments.push_back(loop.carried()[carry]);
  }
  for (Value value : needed)
    if (varying.contains(value)) {
      sequences.push_back(outside(value));
      arguments.push_back(value);
    } else {
      mapping.map(value, Value(outside(value)));
    }
  LoopOp part = buildLoop(site, initial, sequences, loop.length(), loop.getReverse(),
                          [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
                            for (auto [old, given] : llvm::zip_equal(
                                     arguments, llvm::concat<const Term>(carried, sliced)))
                              mapping.map(old, Value(given));
                            for (Operation *op : llvm::reverse(ops))
                              builder.clone(*op, mapping);
                            return site(yielded, mapping);
                          });
  parts.push_back(part);
  for (auto [place, value, all] : llvm::enumerate(yielded, part.getResults())) {
    if (place < carries.size())
      histories[carries[place]] = all;
    if (value.getDefiningOp())
      made[value] = place < carries.size() ? Value(loop.afterSteps(site(all))) : Value(all);
  }
}

SmallVector<LoopOp> distribute(LoopOp loop) {
  OpBuilder builder(loop);
  Distribution distribution(builder, loop);
  for (OpResult result : loop.getResults())
    if (!result.use_empty())
      result.replaceAllUsesWith(distribution.result(result.getResultNumber()));
  loop.erase();
  return distribution.parts;
}

} // namespace mlir::ssm
