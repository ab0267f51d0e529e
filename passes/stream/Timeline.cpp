#include "passes/stream/Timeline.h"

#include <numeric>

namespace mlir::ssm {
namespace {

using llvm::divideFloorSigned;

Obstacle mixesSteps(Value value) {
  return {value, "this mixes different steps of time, and may look ahead without bound",
          "make this causal, or stream the part of the model before it. If it joins time to the "
          "batch, give an example with a batch of one"};
}

Rate resampled(Rate rate, const Reach &reach) {
  int64_t steps = rate.steps * reach.up, per = rate.per * reach.down, common = std::gcd(steps, per);
  return {steps / common, per / common};
}

int64_t lengthOf(TimedValue timed) { return shapeOf(timed.first)[timed.second]; }

} // namespace

void Timing::include(const Timing &operand) {
  ready = std::max(ready, operand.ready);
  inputs.insert_range(operand.inputs);
  hop = std::lcm(hop, operand.hop);
}

std::optional<BlockRule> ruleFor(TimedValue timed, function_ref<bool(Value)> varies) {
  auto [value, time] = timed;
  if (auto op = value.getDefiningOp<Streamable>())
    if (auto rule = op.blockRule({cast<OpResult>(value).getResultNumber(), time, varies}))
      return rule;
  auto op = value.getDefiningOp<Stepwise>();
  FailureOr<Axes> axes = op ? op.operandTimeAxes(time) : FailureOr<Axes>();
  return succeeded(axes) ? std::optional(stepwiseRule(op, time, *axes)) : std::nullopt;
}

DenseSet<Value> dependentsOf(func::FuncOp function, ArrayRef<Value> sources) {
  DenseSet<Value> all(llvm::from_range, sources);
  for (Operation &op : function.front())
    if (llvm::any_of(op.getOperands(), [&](Value x) { return all.contains(x); }))
      all.insert_range(op.getResults());
  return all;
}

Timeline::Timeline(func::FuncOp function, TimedValue input)
    : length(lengthOf(input)), function(function), exampleLength(length) {
  inputs.insert(input);
  // A visit relies on the inputs and on the hop, and may find more of either.
  for (std::pair<size_t, int64_t> known; known != std::pair(inputs.size(), hop);) {
    known = {inputs.size(), hop};
    length = exampleLength / hop * hop;
    dependents = dependentsOf(function, llvm::to_vector(inputs.keys()));
    timings.clear();
    wholes.clear();
    masks.clear();
    visitResults();
  }
}

void Timeline::visitResults() {
  obstacle = {};
  longestDelay = 0;
  Timing all;
  for (auto [index, value] : llvm::enumerate(returnedBy(function))) {
    bool isStatus = resultPort(function, index).role == Role::Status;
    if (int64_t time = isStatus ? -1 : timeAxisOf(value); time >= 0) {
      all.include(of({value, time}));
      Rate rate = *of({value, time}).rate;
      longestDelay = std::max(longestDelay, delayOf({value, time}) * rate.per / rate.steps);
    } else if (!obstacle) {
      const Timing &whole = ofWhole(value, isStatus ? Use::Status : Use::Output);
      all.include(whole);
      obstacle = whole.obstacle;
      // The axis that is most like time has the more telling obstacle.
      auto distance = [&](int64_t axis) {
        return std::abs(std::log(double(lengthOf({value, axis})) / double(exampleLength)));
      };
      Axes axes = allAxes(rankOf(value));
      auto *likely = std::ranges::min_element(axes, {}, distance);
      if (obstacle && likely != axes.end() && distance(*likely) < std::log(1.5))
        if (const Obstacle &own = of({value, *likely}).obstacle)
          obstacle = own;
    }
  }
  hop = std::lcm(hop, all.hop);
  for (TimedValue input : all.inputs)
    inputs.insert(input);
}

const Timing &Timeline::of(TimedValue timed) {
  if (auto known = timings.find(timed); known != timings.end())
    return *known->second;
  auto timing = std::make_unique<Timing>(follow(timed));
  return *(timings[timed] = std::move(timing));
}

const Timing &Timeline::ofWhole(Value value, Use use) {
  TimedValue key{value, int64_t(use)};
  if (auto known = wholes.find(key); known != wholes.end())
    return *known->second;
  auto timing = std::make_unique<Timing>(followWhole(value, use));
  return *(wholes[key] = std::move(timing));
}

int64_t Timeline::timeAxisOf(Value value) {
  if (varies(value))
    for (int64_t axis : nonUnitAxes(shapeOf(value)))
      if (const Timing &timing = of({value, axis}); !timing.obstacle && timing.rate)
        return axis;
  return -1;
}

int64_t Timeline::checkedAxisOf(Value value) {
  if (varies(value))
    return timeAxisOf(value);
  for (int64_t axis : nonUnitAxes(shapeOf(value)))
    if (lengthOf({value, axis}) == length && of({value, axis}).rule)
      return axis;
  return -1;
}

int64_t Timeline::delayOf(TimedValue timed) {
  const Timing &timing = of(timed);
  return std::max({int64_t(0), *timing.delay, timing.rate->times(timing.ready)});
}

Timing Timeline::follow(TimedValue timed) {
  Value value = timed.first;
  if (auto argument = dyn_cast<BlockArgument>(value))
    return followInput(argument, timed.second);
  std::optional<BlockRule> rule = ruleFor(timed, [&](Value x) { return varies(x); });
  Timing timing = rule ? followRule(timed, *rule) : Timing{mixesSteps(value)};
  timing.obstacle.lacksRule |= !rule;
  timing.rule = std::move(rule);
  return timing.obstacle && !varies(value) ? Timing() : timing;
}

Timing Timeline::followInput(BlockArgument argument, int64_t axis) {
  Port port = argumentPort(argument);
  if (port.kind != "input")
    return {};
  if (lengthOf({argument, axis}) != exampleLength ||
      (inputs.contains(argument) && inputs[argument] != axis))
    return {{argument, "'" + port.name + "' is used along an axis that is not the stream's time",
             "give all inputs that have a time axis the same length"}};
  Timing timing{.rate = Rate(), .delay = 0};
  timing.inputs.insert({argument, axis});
  return timing;
}

Timing Timeline::followRule(TimedValue timed, const BlockRule &rule) {
  Value value = timed.first;
  if (!rule.problem.empty())
    return {{value, rule.problem, rule.advice}};
  Timing own;
  for (auto [operand, reach] :
       llvm::zip_equal(value.getDefiningOp()->getOperands(), rule.operands)) {
    if (reach.crossAxis >= 0)
      if (Obstacle found = obstacleInMask(operand, reach.axis, reach.crossAxis))
        return {found};
    if (reach.axis == Reach::unused || reach.crossAxis >= 0)
      continue;
    const Timing &x = reach.axis < 0 ? ofWhole(operand, Use::Operand) : of({operand, reach.axis});
    if (x.obstacle) // An input cannot say which line misuses it.
      return {isa<BlockArgument>(x.obstacle.value)
                  ? Obstacle{value, x.obstacle.problem, x.obstacle.advice}
                  : x.obstacle};
    if (x.rate && own.rate && *own.rate != resampled(*x.rate, reach))
      return {mixesSteps(value)};
    own.rate = x.rate ? resampled(*x.rate, reach) : own.rate;
    own.include(x);
    if (x.delay)
      own.delay = std::max<std::optional<int64_t>>(
          own.delay, divideFloorSigned(reach.last + *x.delay * reach.up, reach.down));
  }

  if (rule.carries)
    own.delay = std::max<int64_t>(own.delay.value_or(0), 0);
  if (own.rate) {
    own.hop = std::lcm(own.hop, own.rate->per);
    // A stream must not give steps that the model cuts off, since it may pad in their place.
    own.delay =
        std::max(*own.delay, own.rate->times(length) + rule.startsEarlier - lengthOf(timed));
    if (*own.delay >= 0)
      own.delay = std::max(*own.delay, own.rate->times(std::exchange(own.ready, -1)));
  } else if (rule.carries && own.ready >= 0) {
    return {mixesSteps(value)};
  }
  if (rule.startsEarlier)
    own.delay = *own.delay - 1;
  return own;
}

int64_t Timeline::stepsAtStart(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || timeAxisOf(slice.getSource()) != slice.getAxis())
    return 0;
  int64_t first = slice.first(),
          steps = std::max<int64_t>(first, first + (slice.count() - 1) * slice.stride()) + 1;
  return steps <= (lengthOf({slice.getSource(), slice.getAxis()}) + 1) / 2 ? steps : 0;
}

TimedValue Timeline::sequenceEndingIn(Value value) {
  TimedValue sequence;
  if (auto slice = value.getDefiningOp<SliceOp>()) {
    sequence = {slice.getSource(), slice.getAxis()};
    if (slice.count() != 1 || slice.first() + 1 != lengthOf(sequence) ||
        timeAxisOf(sequence.first) != sequence.second)
      return {};
  } else {
    Value first = value.getDefiningOp()->getResult(0);
    sequence = {first, first == value ? -1 : timeAxisOf(first)};
    if (sequence.second < 0 || timeAxisOf(value) >= 0 || !of(sequence).rule->carries)
      return {};
  }
  const Timing &timing = of(sequence);
  bool isLatest = lengthOf(sequence) + *timing.delay == timing.rate->times(length);
  return isLatest && timing.ready < 0 ? sequence : TimedValue();
}

Timing Timeline::followWhole(Value value, Use use) {
  Operation *op = value.getDefiningOp();
  if (!varies(value))
    return {};
  if (!op)
    return {mixesSteps(value)};
  Timing own;
  TimedValue sequence = use == Use::Output ? sequenceEndingIn(value) : TimedValue();
  if (auto least = dyn_cast<MinOp>(op); least && use == Use::Status)
    if (int64_t time = timeAxisOf(least.getSource()); llvm::is_contained(least.getAxes(), time))
      sequence = {least.getSource(), time};
  if (sequence.first) {
    own.include(of(sequence));
    return own;
  }
  if (int64_t steps = stepsAtStart(value)) {
    sequence = {op->getOperand(0), cast<SliceOp>(op).getAxis()};
    own.include(of(sequence));
    Rate rate = *of(sequence).rate;
    own.ready = llvm::divideCeilSigned((delayOf(sequence) + steps) * rate.per, rate.steps) - 1;
    return own;
  }

  for (Value operand : op->getOperands()) {
    const Timing &x = ofWhole(operand, use);
    if (x.obstacle)
      return {timeAxisOf(operand) >= 0 ? mixesSteps(value) : x.obstacle};
    own.include(x);
  }
  return own;
}

Obstacle Timeline::obstacleInMask(Value mask, int64_t queries, int64_t keys) {
  Obstacle own{mask, "this mask does not follow from positions and weights alone",
               "build it from torch.arange, tril or triu, and pass no mask for padding"};
  if (varies(mask))
    return own;
  if (queries < 0 || keys < 0 || !masks.insert({mask, queries, keys}).second)
    return {};
  if (auto slice = mask.getDefiningOp<SliceOp>(); slice && slice.stride() == 1)
    return obstacleInMask(slice.getSource(), queries, keys);
  auto op = mask.getDefiningOp<Stepwise>();
  if (!op || failed(op.operandTimeAxes(queries)) || failed(op.operandTimeAxes(keys)))
    return own;
  Axes ofQueries = *op.operandTimeAxes(queries), ofKeys = *op.operandTimeAxes(keys);
  for (auto [operand, a, b] : llvm::zip_equal(op->getOperands(), ofQueries, ofKeys))
    if (Obstacle found = obstacleInMask(operand, a, b))
      return found;
  return {};
}

} // namespace mlir::ssm
