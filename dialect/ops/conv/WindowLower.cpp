// Lowers conv, conv_adjoint and corr. The CPU's kernels run the pointwise work before and after
// them as stages. cuDNN takes tensors with their channels last, so on a GPU that work is a map.

#include "dialect/launch/Simulator.h"
#include "dialect/launch/Transposes.h"
#include "dialect/ops/conv/Windows.h"

namespace mlir::ssm {
namespace {

Axes channelsLast(Value x) { return endingIn(allAxes(rankOf(x)), 1); }

/// The CPU's kernels hold channels in their vector lanes, and turn each tile round for a stage that
/// runs along a row. That pays where it makes the stage's runs longer.
SmallVector<Axes> ordersFor(Value signal, ssmc::Target target) {
  constexpr int64_t fewChannels = 8, manyChannels = 64;
  Axes alongRows = allAxes(rankOf(signal));
  int64_t channels = shapeOf(signal)[1].hint(), columns = shapeOf(signal).back().hint();
  if (target == ssmc::Target::Cuda || columns == 1)
    return {channelsLast(signal)};
  if (channels < fewChannels)
    return {alongRows};
  if (channels >= std::min(manyChannels, columns))
    return {channelsLast(signal), alongRows};
  return {alongRows, channelsLast(signal)};
}

FusionRules readsFilter() {
  return {.storedOperands = 1, .rowMajorOperands = true, .prefersFirstOrder = true};
}

/// The coordinates are the row, counted through the batch, then the column and the channel.
StageOp withCoordinates(StageOp stage, ArrayRef<int64_t> order) {
  auto last = int64_t(order.size()) - 1;
  return assignCoordinates(stage, {without(allAxes(last), {1}), {last}, {1}},
                           order.back() == 1 ? 2 : 1);
}

StageOp loadSignal(LaunchBuilder &launches, StringRef role, Value signal) {
  StageOp stage = launches.operandStage(role, signal);
  Axes order = bestOrderToLoad(stage, ordersFor(signal, launches.target));
  return withCoordinates(alignOperand(launches, stage, order), order);
}

void launchDirect(LaunchBuilder &launches, const Group &group, const WindowFactors &f,
                  ConvResult computes) {
  Operation *op = group.anchor;
  WindowShape shape = f.shape();
  Type element = elementOf(op->getResult(0));
  bool depthwise = shape.inputs == 1 && shape.outputs == 1;
  if (computes == ConvResult::Filter)
    return launches.launch<DirectCorrLaunch>(op->getLoc(),
                                             {loadSignal(launches, "Y", f.y),
                                              loadSignal(launches, "X", f.x),
                                              launches.pointerTo(f.w, /*written=*/true)},
                                             element, depthwise, shape);
  launches.launch<DirectConvLaunch>(
      op->getLoc(),
      {launches.pointerTo(f.w, /*written=*/false), loadSignal(launches, "Load", op->getOperand(1)),
       withCoordinates(alignedEpilogue(launches, group), *group.order)},
      element, computes == ConvResult::Input, depthwise, shape);
}

/// Whether cuDNN can take this memory as it is. It wants aligned addresses, which only the buffers
/// that plan places are known to have.
bool suitsLibrary(Access access, Value tensor, Type element) {
  Memory memory = accessedBy(access);
  Axes axes = nonUnitAxes(shapeOf(tensor));
  return isa_and_present<AllocOp, TapeOp>(memory.buffer.getDefiningOp()) &&
         elementOf(memory.buffer) == element && memory.position.offset == 0 &&
         picked(memory.position.strides, axes) ==
             picked(denseStrides(shapeOf(tensor), channelsLast(tensor)), axes);
}

Memory operandInMemory(LaunchBuilder &launches, Value operand) {
  StageOp stage = launches.operandStage("Body", operand);
  Operation *yield = stage.getBody()->getTerminator();
  Value element = yield->getOperand(0);
  if (auto load = element.getDefiningOp<LoadOp>();
      load && suitsLibrary(load, operand, elementOf(operand))) {
    Memory memory = accessedBy(load);
    stage.erase();
    return memory;
  }
  Memory copy = launches.allocate(operand.getLoc(), elementOf(operand), shapeOf(operand),
                                  channelsLast(operand));
  yield->eraseOperand(0);
  appendStore(stage, operand.getLoc(), element, copy);
  launchMap(launches, stage, channelsLast(operand));
  return copy;
}

/// The store of an epilogue that does nothing else but round its argument.
StoreOp onlyStoreOf(StageOp stage) {
  Value stored = stage.getBody()->getArgument(0);
  if (stored.hasOneUse() && isa<ConvertOp>(*stored.user_begin()))
    stored = stored.user_begin()->getResult(0);
  return stored.hasOneUse() && llvm::hasSingleElement(stage.getOps<StoreOp>())
             ? dyn_cast<StoreOp>(*stored.user_begin())
             : StoreOp();
}

/// The library rounds its result to the operands' type, as it does for PyTorch.
void launchLibrary(LaunchBuilder &launches, const Group &group, const WindowFactors &f,
                   ConvResult computes) {
  Operation *op = group.anchor;
  Value result = op->getResult(0);
  Type element = elementOf(op->getOperand(0));
  StageOp rest = launches.epilogue(group);
  StoreOp store = onlyStoreOf(rest);
  bool finishes = store && suitsLibrary(store, result, element);
  Memory target = finishes
                      ? accessedBy(store)
                      : launches.allocate(op->getLoc(), element, group.space, channelsLast(result));
  auto pointers = llvm::map_to_vector(std::array{f.y, f.x, f.w}, [&](Value factor) -> Operation * {
    bool written = factor == result;
    return launches.argument<PointerOp>(written ? target : operandInMemory(launches, factor),
                                        written);
  });
  launches.launch<CudnnConvLaunch>(op->getLoc(), pointers, computes, f.tf32, f.shape());
  if (finishes)
    return rest.erase();

  Value loaded = appendLoad(rest, op->getLoc(), target);
  loaded.getDefiningOp()->moveBefore(&rest.getBody()->front());
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfterValue(loaded);
  rest.getBody()->getArgument(0).replaceAllUsesWith(
      OpSite(builder, op->getLoc())(loaded).widened());
  rest.getBody()->eraseArgument(0);
  rest.setRole("Body");
  launchMap(launches, rest, *group.order);
}

/// A launch in terms of the op that it came from, with two spatial axes.
class SimulatedWindows {
public:
  explicit SimulatedWindows(WindowShape s)
      : shapes{{{s.batch, s.groups * s.outputs, s.rows.y, s.columns.y},
                {s.batch, s.groups * s.inputs, s.rows.x, s.columns.x},
                {s.groups * s.outputs, s.inputs, s.rows.taps, s.columns.taps}}},
        factors{.strides = {s.rows.stride, s.columns.stride},
                .padding = {s.rows.padding, s.columns.padding},
                .dilations = {s.rows.dilation, s.columns.dilation}} {}

  ArrayRef<Extent> shapeOf(ConvResult factor) const { return shapes[int(factor)]; }
  Shape channelsLastShape(ConvResult factor) const { return picked(shapeOf(factor), {0, 2, 3, 1}); }

  void give(ConvResult factor, Term values) {
    factors.factor(factor) = values;
    site = values.site;
  }
  void load(SimulatedLaunch &run, unsigned stage, ConvResult factor) {
    Shape sizes = channelsLastShape(factor);
    give(factor,
         run.load(stage, {sizes[0] * sizes[1], sizes[2], sizes[3]}).reshape(sizes).moveAxis(3, 1));
  }
  Term compute(ConvResult factor) const {
    return slideWindows(site, factor, shapeOf(factor), factors);
  }

private:
  std::array<Shape, 3> shapes;
  WindowFactors factors;
  OpSite site;
};

} // namespace

#define SSM_LOWER_WINDOWS(Op, computes)                                                            \
  void Op::lower(LaunchBuilder &launches, const Group &group) {                                    \
    (launches.target == ssmc::Target::Cuda ? launchLibrary : launchDirect)(                        \
        launches, group, factors(), ConvResult::computes);                                         \
  }

SSM_LOWER_WINDOWS(ConvOp, Output)
SSM_LOWER_WINDOWS(ConvAdjointOp, Input)
SSM_LOWER_WINDOWS(CorrOp, Filter)

FusionRules ConvOp::fusionRules() { return readsFilter(); }
FusionRules ConvAdjointOp::fusionRules() { return readsFilter(); }
FusionRules CorrOp::fusionRules() { return {.epilogue = Epilogue::None, .rowMajorResult = true}; }

SmallVector<Axes> ConvOp::loopOrders(const Group &, ssmc::Target target) {
  return ordersFor(*this, target);
}
SmallVector<Axes> ConvAdjointOp::loopOrders(const Group &, ssmc::Target target) {
  return ordersFor(*this, target);
}
SmallVector<Axes> CorrOp::loopOrders(const Group &, ssmc::Target) {
  return {allAxes(rankOf(*this))};
}

void DirectConvLaunch::simulate(SimulatedLaunch &run) {
  SimulatedWindows windows(getShape());
  windows.give(ConvResult::Filter, run.read(0, windows.shapeOf(ConvResult::Filter)));
  windows.load(run, 0, getAdjoint() ? ConvResult::Output : ConvResult::Input);
  Term result = windows.compute(getAdjoint() ? ConvResult::Input : ConvResult::Output);
  run.store(1, result.moveAxis(1, 3).merge(0, 2));
}

void DirectCorrLaunch::simulate(SimulatedLaunch &run) {
  SimulatedWindows windows(getShape());
  windows.load(run, 0, ConvResult::Output);
  windows.load(run, 1, ConvResult::Input);
  run.write(0, windows.compute(ConvResult::Filter));
}

void CudnnConvLaunch::simulate(SimulatedLaunch &run) {
  SimulatedWindows windows(getShape());
  for (ConvResult factor : {ConvResult::Output, ConvResult::Input, ConvResult::Filter})
    if (factor != getComputes())
      windows.give(factor,
                   run.read(unsigned(factor), windows.channelsLastShape(factor)).moveAxis(3, 1));
  run.write(unsigned(getComputes()), windows.compute(getComputes()).moveAxis(1, 3));
}

} // namespace mlir::ssm
