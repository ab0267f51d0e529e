// A value that follows the input is computed once for each step, as early as it can be, and keeps
// as many earlier steps as its users read. Views, and values that begin before the stream does, as
// padding does, are instead built for each window that is asked of them.

#include "passes/stream/Blocks.h"

namespace mlir::ssm {
namespace {

/// The steps of an operand that a window of the result reads.
Window reached(Window result, const Reach &reach) {
  int64_t first = llvm::divideCeilSigned(result.first * reach.down + reach.first, reach.up);
  int64_t last = llvm::divideFloorSigned(
      (result.first + result.extra - 1) * reach.down + reach.last, reach.up);
  return {result.rate * reach.down / reach.up, first, last + 1 - first};
}

bool isViewOfTime(TimedValue timed) {
  Operation *op = timed.first.getDefiningOp();
  if (auto slice = dyn_cast<SliceOp>(op))
    return slice.getAxis() == timed.second;
  if (auto joined = dyn_cast<ConcatOp>(op))
    return joined.getAxis() == timed.second;
  return isa<Reindexing>(op);
}

} // namespace

class Blocks::RuleBlock final : public StreamBlock {
public:
  RuleBlock(Blocks &blocks, Window window) : blocks(blocks), window(window) {}

  Term stepsOf(unsigned operand) override { return blocks.numbersOf(windows[operand], site); }
  Term steps() override { return blocks.numbersOf(window, site); }
  Term orBeforeStart(Term x, int64_t axis, double fill) override {
    return blocks.orBeforeStart(x, axis, window, fill);
  }
  bool lags() const override { return window.first < 0; }

  Term state(ArrayRef<Extent> shape, Type element, ArrayRef<int64_t> order) override {
    return blocks.addState(site, shape, element, order);
  }
  Term carried(Term initial) override {
    Term kept = state(initial.shape(), initial.element(), {});
    if (isZero(initial))
      return kept;
    Term started = blocks.numbersOf({window.rate, window.first}, site).pick(0, 0) > 0;
    Term current = select(started.broadcast(kept.shape()), kept, initial);
    statesBehind[current] = kept;
    return current;
  }
  void keep(Term state, Term next) override {
    blocks.states[statesBehind.lookup_or(state, state)].second = next;
  }

  SmallVector<Window> windows; ///< Of each operand.

private:
  Blocks &blocks;
  Window window;
  DenseMap<Value, Value> statesBehind;
};

Blocks::Blocks(func::FuncOp function, Timeline &timeline, Extent hops, int64_t mostHops)
    : function(function), timeline(timeline), hops(hops), mostHops(mostHops),
      builder(function.front().getTerminator()) {
  for (TimedValue input : timeline.inputs)
    stored(input, timeline.hop);
}

Port Blocks::portInBlocks(Port port, int64_t time, int64_t rate) const {
  Axes order = layoutOrder(port.shape, port.strides);
  port.shape[time] = hops * rate;
  port.strides = denseStrides(port.shape, order);
  port.offset = 0;
  return port;
}

//===-- Sequences -----------------------------------------------------------------------------===//

Term Blocks::steps(TimedValue timed, Window window, bool zeros) {
  Key key{timed.first, timed.second, window.rate, window.first, window.extra};
  Term x = built.lookup(key);
  if (!x) {
    x = build(timed, window);
    built[key] = x;
  }
  return zeros && !startsWithZeros(timed) ? orBeforeStart(x, timed.second, window, 0) : x;
}

Term Blocks::build(TimedValue timed, Window window) {
  auto [value, time] = timed;
  if (!isStored(timed)) {
    const std::optional<BlockRule> &rule = timeline.of(timed).rule;
    auto isWhole = [&](const Reach &reach) { return window.rate * reach.down % reach.up == 0; };
    return rule && llvm::all_of(rule->operands, isWhole) ? applyRule(timed, window)[0]
                                                         : lookUp(timed, window);
  }
  Stored &own = stored(timed, window.rate);
  if (window.first >= own.window.first)
    return stretchOf(own.block, time, window.first - own.window.first, countOf(window));
  // How many earlier steps to keep is known only once all users are.
  auto standIn = UnrealizedConversionCastOp::create(
      builder, value.getLoc(),
      tensorType(resized(shapeOf(value), time, countOf(window)), elementOf(value)), ValueRange());
  own.earlier.emplace_back(standIn, window);
  return siteOf(value)(standIn.getResult(0));
}

bool Blocks::isStored(TimedValue timed) {
  const Timing &timing = timeline.of(timed);
  if (!timing.rule)
    return timing.rate.has_value();
  return timing.rule->carries || (timing.rate && *timing.delay >= 0 && !isViewOfTime(timed));
}

bool Blocks::startsWithZeros(TimedValue timed) {
  const Timing &timing = timeline.of(timed);
  if (isStored(timed))
    return *timing.delay + (timing.rule && timing.rule->startsEarlier) == 0;
  Operation *op = timed.first.getDefiningOp();
  if (!timing.rule || !isa<ArrangeOp, SliceOp, ConcatOp>(op))
    return false;
  // Padding with zeros has them, and so has a view that does not move the start back.
  for (auto [operand, reach] : llvm::zip_equal(op->getOperands(), timing.rule->operands))
    if (reach.axis != Reach::unused && (reach.axis < 0 || reach.last > 0 ||
                                        (!reach.zeros && !startsWithZeros({operand, reach.axis}))))
      return false;
  return true;
}

Blocks::Stored &Blocks::stored(TimedValue timed, int64_t rate) {
  if (auto *known = storedValues.find({timed, rate}); known != storedValues.end())
    return *known->second;
  auto [value, time] = timed;
  const Timing &timing = timeline.of(timed);
  Stored own{.window = {rate, -*timing.delay}};
  if (auto input = dyn_cast<BlockArgument>(value)) {
    Port port = portInBlocks(argumentPort(input), time, rate);
    own.block =
        siteOf(value)(addArgument(function, tensorType(port.shape, elementOf(value)), port));
  } else if (timing.rule->carries) {
    own.block = resultsOfCarrying(timed, rate)[cast<OpResult>(value).getResultNumber()];
    own.window.first -= timing.rule->startsEarlier;
    own.window.extra = timing.rule->startsEarlier;
  } else {
    own.block = applyRule(timed, own.window)[0];
  }
  return *(storedValues[{timed, rate}] = std::make_unique<Stored>(std::move(own)));
}

SmallVector<Term> Blocks::resultsOfCarrying(TimedValue timed, int64_t rate) {
  std::pair key(timed.first.getDefiningOp(), rate);
  if (!carrying.contains(key)) {
    const Timing &timing = timeline.of(timed);
    SmallVector<Term> results =
        applyRule(timed, {rate, -*timing.delay - timing.rule->startsEarlier});
    carrying[key] = results;
  }
  return carrying[key];
}

SmallVector<Term> Blocks::applyRule(TimedValue timed, Window window) {
  const BlockRule &rule = *timeline.of(timed).rule;
  RuleBlock block(*this, window);
  block.site = siteOf(timed.first);
  block.count = countOf(window);
  block.longest = mostHops * window.rate + window.extra;
  for (const Reach &reach : rule.operands)
    block.windows.push_back(reached(window, reach));
  for (auto [reach, own] : llvm::reverse(llvm::zip_equal(rule.operands, block.windows)))
    if (reach.axis >= 0)
      block.shift = window.first * reach.down - own.first * reach.up;

  for (auto [operand, reach, own] :
       llvm::zip_equal(timed.first.getDefiningOp()->getOperands(), rule.operands, block.windows)) {
    Value x;
    if (reach.crossAxis >= 0)
      x = mask(operand, reach.axis, own, reach.crossAxis, block.windows[reach.crossOperand]);
    else if (reach.axis != Reach::unused)
      x = reach.axis < 0 ? whole(operand, Use::Operand)
                         : steps({operand, reach.axis}, own, reach.zeros);
    block.operands.emplace_back(x, block.site);
  }
  return rule.build(block);
}

Term Blocks::lookUp(TimedValue table, Window window) {
  auto [value, time] = table;
  int64_t lasts = llvm::divideFloorSigned(
      int64_t(shapeOf(value)[time]) - window.first - window.extra, window.rate);
  if (!shortestTable || lasts < shortestTable->second)
    shortestTable = {value, lasts};
  return gather(siteOf(value)(value), numbersOf(window, siteOf(value)), time);
}

Term Blocks::mask(Value value, int64_t queries, Window ofQueries, int64_t keys, Window ofKeys) {
  if (queries < 0 || keys < 0)
    return queries >= 0 ? steps({value, queries}, ofQueries)
           : keys >= 0  ? steps({value, keys}, ofKeys)
                        : siteOf(value)(value);
  auto keyOf = [&](int64_t axis, Window w) { return Key{value, axis, w.rate, w.first, w.extra}; };
  std::tuple key(value, keyOf(queries, ofQueries), keyOf(keys, ofKeys));
  if (Term known = masks.lookup(key))
    return known;
  auto op = value.getDefiningOp<Stepwise>();
  if (auto slice = dyn_cast<SliceOp>(*op);
      slice && (slice.getAxis() == queries || slice.getAxis() == keys)) {
    (slice.getAxis() == queries ? ofQueries : ofKeys).first += slice.first();
    return mask(slice.getSource(), queries, ofQueries, keys, ofKeys);
  }
  Axes queryAxes = *op.operandTimeAxes(queries), keyAxes = *op.operandTimeAxes(keys);
  SmallVector<Value> operands;
  for (auto [operand, a, b] : llvm::zip_equal(op->getOperands(), queryAxes, keyAxes))
    operands.push_back(mask(operand, a, ofQueries, b, ofKeys));
  Shape shape =
      resized(resized(shapeOf(value), queries, countOf(ofQueries)), keys, countOf(ofKeys));
  return masks[key] = siteOf(value).remake(op, operands, shape, elementOf(value));
}

//===-- Values with no time axis --------------------------------------------------------------===//

Term Blocks::whole(Value value, Use use) {
  Key key{value, -1, int64_t(use), 0, 0};
  if (!built.contains(key)) {
    Term x = buildWhole(value, use);
    built[key] = x;
  }
  return built[key];
}

Term Blocks::buildWhole(Value value, Use use) {
  OpSite site = siteOf(value);
  Operation *op = value.getDefiningOp();
  if (auto least = dyn_cast_if_present<MinOp>(op); least && use == Use::Status)
    if (TimedValue checks{least.getSource(), timeline.checkedAxisOf(least.getSource())};
        llvm::is_contained(least.getAxes(), checks.second)) {
      Window window = timeline.varies(value)
                          ? Window{rateOf(checks), -timeline.delayOf(checks)}
                          : Window{timeline.hop, -timeline.of(checks).delay.value_or(0)};
      return orBeforeStart(steps(checks, window), checks.second, window, 0x1p53)
          .min(least.getAxes());
    }
  // The checks are joined by ops on scalars.
  bool joinsChecks = op && use == Use::Status && ssm::countOf(value) == 1;
  if (!timeline.varies(value) && !joinsChecks)
    return site(value);

  if (use == Use::Output)
    if (TimedValue sequence = timeline.sequenceEndingIn(value); sequence.first) {
      if (!isa<SliceOp>(op))
        return resultsOfCarrying(sequence,
                                 rateOf(sequence))[cast<OpResult>(value).getResultNumber()];
      Window window{rateOf(sequence), -*timeline.of(sequence).delay};
      return stretchOf(steps(sequence, window), sequence.second, countOf(window) - 1, 1);
    }
  IRMapping operands;
  if (int64_t count = timeline.stepsAtStart(value))
    operands.map(op->getOperand(0),
                 Value(firstSteps({op->getOperand(0), cast<SliceOp>(op).getAxis()}, count)));
  else
    for (Value operand : op->getOperands())
      operands.map(operand, Value(whole(operand, use)));
  return site(builder.clone(*op, operands)->getResult(cast<OpResult>(value).getResultNumber()));
}

Term Blocks::firstSteps(TimedValue timed, int64_t count) {
  auto [value, time] = timed;
  OpSite site = siteOf(value);
  Window window{rateOf(timed), -timeline.delayOf(timed)};
  Term block = steps(timed, window);
  Term earlier = addState(site, resized(shapeOf(value), time, count), elementOf(value));
  Term places =
      site.iota(Extent(count), 0) - numbersOf(window, site).pick(0, 0).broadcast(Extent(count));
  return states[earlier].second = select((places >= 0).arrange(time, earlier.shape()),
                                         gather(block, places, time), earlier);
}

//===-- Positions and state -------------------------------------------------------------------===//

Term Blocks::hopsBefore() {
  if (!counter) {
    counter = addState({builder, function.getLoc()}, {}, builder.getI64Type());
    states[counter].second = counter + counter.likeRuntime(hops);
  }
  return counter;
}

Term Blocks::hopsTaken() {
  Term before = hopsBefore();
  return states[before].second;
}

Term Blocks::numbersOf(Window window, OpSite site) {
  Term before = site(hopsBefore());
  Term start = before * before.likeRuntime(window.rate) + before.likeRuntime(window.first);
  return site.iota(countOf(window), 0) + start.broadcast(countOf(window));
}

Term Blocks::orBeforeStart(Term x, int64_t axis, Window window, double fill) {
  if (window.first >= 0)
    return x;
  return select((numbersOf(window, x.site) >= 0).arrange(axis, x.shape()), x, fill);
}

Term Blocks::addState(OpSite site, ArrayRef<Extent> shape, Type element, ArrayRef<int64_t> order) {
  bool complex = isa<ComplexType>(element);
  Port port = Port::dense(Role::Input, "stream_state." + std::to_string(states.size()),
                          complex ? replaced(shape, shape.size(), 0, {2}) : Shape(shape), complex);
  port.kind = "input";
  if (!order.empty())
    port.strides = denseStrides(port.shape, order);
  Term argument = site(addArgument(function, tensorType(port.shape, partType(element)), port));
  Term state = complex ? asComplex(argument) : argument;
  states[state].first = cast<BlockArgument>(argument);
  return state;
}

void Blocks::finish() {
  for (auto &[key, own] : storedValues) {
    if (own->earlier.empty())
      continue;
    int64_t time = key.first.second, first = own->window.first;
    for (const Window &window : llvm::make_second_range(own->earlier))
      first = std::min(first, window.first);
    OpBuilder::InsertionGuard back(builder);
    builder.setInsertionPoint(own->earlier.front().first);
    Term block = own->block;
    int64_t kept = own->window.first - first;
    Term earlier = addState(block.site, resized(block.shape(), time, kept), block.element());
    Term all = concat({earlier, block}, time);
    states[earlier].second = stretchOf(all, time, hops * own->window.rate, kept);
    for (auto [standIn, window] : own->earlier)
      standIn->getResult(0).replaceAllUsesWith(
          stretchOf(all, time, window.first - first, countOf(window)));
    for (Operation *standIn : llvm::make_first_range(own->earlier))
      standIn->erase();
  }
  for (auto [argument, next] : llvm::make_second_range(states))
    addResult(function, isComplex(next) ? asReal(next) : next,
              argumentPort(argument).as(Role::Update));
}

} // namespace mlir::ssm
