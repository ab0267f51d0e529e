// Rebuilds @forward for one block of time, with state that the caller starts at zero.
//
// A block is a whole number of *hops*: the fewest steps of the input that give whole steps of every
// strided layer. That number is a symbolic size where the compilation has those. An output that
// needs later steps is given out late, after as many zeros as its delay.

#include "passes/stream/Stream.h"

#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/raise/Raise.h"
#include "passes/stream/Blocks.h"
#include "passes/stream/PlainerForms.h"
#include "passes/stream/TimeAxis.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_STREAM
#include "SsmPasses.h.inc"

namespace {

/// A module attribute: the hop, the most hops, and an array for each sequence.
constexpr StringLiteral streamAttribute = "ssm.stream";

void writeForm(ModuleOp module, const ssmc::StreamForm &form) {
  Builder builder(module);
  SmallVector<Attribute> all{
      builder.getDenseI64ArrayAttr({form.hop, form.mostHops, form.hops, form.limit})};
  for (const auto &[name, isOutput, axis, rate, delay, place] : form.sequences)
    all.push_back(
        builder.getArrayAttr({builder.getStringAttr(name),
                              builder.getDenseI64ArrayAttr({isOutput, axis, rate, delay, place})}));
  module->setAttr(streamAttribute, builder.getArrayAttr(all));
}

LogicalResult refuseToStream(const Obstacle &obstacle) {
  return refuse(obstacle.value.getLoc(), "cannot stream this model: " + obstacle.problem,
                obstacle.advice);
}

/// Adds a check to `status`, which may be null, that the stream has taken at most `limit` steps.
Term checkLimit(Blocks &blocks, ModuleOp module, Value status, Location place,
                ssmc::StreamForm &form, int64_t limit, StringRef because) {
  form.limit = form.limit < 0 ? limit : std::min(form.limit, limit);
  Term hops = blocks.hopsTaken();
  OpSite site = hops.site;
  SmallVector<Attribute> checks;
  if (auto earlier = module->getAttrOfType<ArrayAttr>(checksAttribute))
    checks.append(earlier.begin(), earlier.end());
  std::string message = Origin::of(place).place() + ": error: this stream cannot go past " +
                        std::to_string(limit) + " steps, because " + because.str() +
                        "\nnote: raise or remove the model's limit, or start a new stream";
  Builder &builder = *site.builder;
  checks.push_back(
      builder.getDictionaryAttr(builder.getNamedAttr("message", builder.getStringAttr(message))));
  module->setAttr(checksAttribute, builder.getArrayAttr(checks));

  Term number = hops.likeRuntime(double(checks.size()));
  int64_t wholeHops = limit / form.hop;
  Term own = select(hops <= hops.likeRuntime(wholeHops), 0, number);
  return status ? select(equal(site(status), 0), own, site(status)) : own;
}

/// Where to report a limit that no one op sets: at the first that keeps state and has a line.
Location placeOfLimit(func::FuncOp function, Timeline &timeline) {
  for (Streamable op : function.getOps<Streamable>())
    if (int64_t time = timeline.timeAxisOf(op->getResult(0));
        time >= 0 && Origin::of(op.getLoc()).line > 0 &&
        timeline.of({op->getResult(0), time}).rule->evidence >= Evidence::Window)
      return op.getLoc();
  return function.getLoc();
}

/// Outputs that come at one rate are given out together.
DenseMap<int64_t, int64_t> delaysByRate(func::FuncOp function, Timeline &timeline, Blocks &blocks) {
  DenseMap<int64_t, int64_t> delays;
  for (Value value : returnedBy(function))
    if (TimedValue timed{value, timeline.timeAxisOf(value)}; timed.second >= 0) {
      int64_t &delay = delays[blocks.rateOf(timed)];
      delay = std::max(delay, timeline.delayOf(timed));
    }
  return delays;
}

void rebuild(func::FuncOp function, Timeline &timeline, Extent hops, ssmc::StreamForm &form) {
  auto module = function->getParentOfType<ModuleOp>();
  Location firstState = placeOfLimit(function, timeline);
  for (int64_t place = 0; BlockArgument input : function.getArguments()) {
    Port port = argumentPort(input);
    if (timeline.inputs.contains(input))
      form.sequences.push_back({port.name, false, timeline.inputs[input], form.hop, 0, place});
    place += port.kind == "input";
  }

  Blocks blocks(function, timeline, hops, form.mostHops);
  unsigned results = function.getNumResults();
  DenseMap<int64_t, int64_t> delays = delaysByRate(function, timeline, blocks);
  Value status;
  for (unsigned index : llvm::seq(results)) {
    Port port = resultPort(function, index);
    TimedValue timed{returnedBy(function)[index], timeline.timeAxisOf(returnedBy(function)[index])};
    if (port.role == Role::Status) {
      status = isZero(timed.first) ? Term() : blocks.whole(timed.first, Use::Status);
    } else if (timed.second < 0) {
      addResult(function, blocks.whole(timed.first, Use::Output), port);
    } else {
      int64_t rate = blocks.rateOf(timed);
      form.sequences.push_back({port.name, true, timed.second, rate, delays[rate]});
      addResult(function, blocks.steps(timed, {rate, -delays[rate]}, /*zeros=*/true),
                blocks.portInBlocks(port, timed.second, rate));
    }
  }
  if (auto table = blocks.shortestTable)
    status = checkLimit(blocks, module, status, table->first.getLoc(), form,
                        table->second * form.hop, "a tensor with a value for each step ends there");
  if (auto limit = module->getAttrOfType<IntegerAttr>(streamLimitAttribute))
    status = checkLimit(blocks, module, status, firstState, form, limit.getInt(),
                        "the model may compute something else on a longer input, as it does if it "
                        "cuts a filter at l_max or branches on the step; if it is the same from "
                        "some length on, give an example that is longer than that");
  if (status)
    addResult(function, status, {Role::Status, "status"});
  blocks.finish();
  eraseResults(function, 0, results);
  simplify(function);
  eraseArgumentsIf(function, [&](BlockArgument input) { return timeline.inputs.contains(input); });
}

/// What keeps any function from being a stream.
LogicalResult refuseSideEffects(func::FuncOp function) {
  for (RandomOp op : function.getOps<RandomOp>())
    return refuseToStream({op, "this draws random numbers", "call eval() first"});
  for (auto [index, value] : llvm::enumerate(returnedBy(function)))
    if (Port port = resultPort(function, index);
        port.role != Role::Output && port.role != Role::Status)
      return refuseToStream({value, "a call changes '" + port.name + "'",
                             "call eval() first, or export the model's own step"});
  return success();
}

struct Stream : impl::StreamBase<Stream> {
  using StreamBase::StreamBase;

  LogicalResult run(ModuleOp module) override {
    auto function = module.lookupSymbol<func::FuncOp>("forward");
    if (!function || block < 1)
      return module.emitError("needs a function @forward, and a block of at least one");
    exposeTime(function);
    if (failed(refuseSideEffects(function)))
      return failure();
    std::unique_ptr<Timeline> timeline = chooseTimeline(function);
    while (timeline && timeline->obstacle.lacksRule &&
           takeApart(timeline->obstacle.value.getDefiningOp())) {
      raiseOps(module);
      exposeTime(function);
      timeline = chooseTimeline(function);
    }
    if (!timeline)
      return refuse(function.getLoc(),
                    "cannot stream this model: it has no recurrence, convolution, attention or "
                    "padding along an axis of its inputs",
                    "if it takes each step alone, call it on each block. If it loops over time, "
                    "give a longer example, and see what `explain` says of the loop");
    if (timeline->obstacle)
      return refuseToStream(timeline->obstacle);
    if (timeline->length == 0)
      return refuse(function.getLoc(),
                    "cannot stream this model: the example is shorter than its strides' product",
                    "give a longer example");

    ssmc::StreamForm form{timeline->hop, llvm::divideCeilSigned(int64_t(block), timeline->hop)};
    form.hops = hops > 0 ? hops : form.mostHops;
    if (form.hops > form.mostHops)
      return module.emitError("a block of this stream has at most ") << form.mostHops << " hops";
    SymbolicSizes *symbols = SymbolicSizes::current();
    Extent count = symbols ? symbols->size(0, form.hops) : Extent(form.hops);
    rebuild(function, *timeline, std::clamp<Extent>(count, 1, form.mostHops), form);
    writeForm(module, form);
    return success();
  }
};

} // namespace

std::optional<ssmc::StreamForm> streamFormOf(ModuleOp module) {
  auto all = module->getAttrOfType<ArrayAttr>(streamAttribute);
  if (!all)
    return std::nullopt;
  auto sizes = cast<DenseI64ArrayAttr>(all[0]);
  ssmc::StreamForm form{sizes[0], sizes[1], sizes[2], sizes[3]};
  for (auto sequence : llvm::drop_begin(all.getAsRange<ArrayAttr>())) {
    auto x = cast<DenseI64ArrayAttr>(sequence[1]);
    form.sequences.push_back(
        {cast<StringAttr>(sequence[0]).str(), x[0] != 0, x[1], x[2], x[3], x[4]});
  }
  return form;
}

} // namespace mlir::ssm
