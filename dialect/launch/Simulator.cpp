#include "dialect/launch/Simulator.h"

#include "dialect/launch/Stage.h"

namespace mlir::ssm {

double &Simulator::cell(Value buffer, int64_t index) {
  if (auto part = buffer.getDefiningOp<StepBufferOp>())
    return cell(part.getBuffer(),
                index + part.getOffset() + steps[part->getParentOp()] * part.getStride());
  int64_t byte = index * bytesOf(elementOf(buffer));
  if (auto alloc = buffer.getDefiningOp<AllocOp>();
      alloc && !isa<InTilesLaunch>(alloc->getParentOp()))
    return scratch.at(*alloc.getAt() + byte);
  if (auto slot = buffer.getDefiningOp<TapeOp>())
    return tape.at(*slot.getAt() + byte);
  return arguments.try_emplace(buffer, countOf(buffer), NAN).first->second.at(index);
}

LogicalResult Simulator::run(func::FuncOp function) {
  scratch.assign(bytesReached<AllocOp>(function), NAN);
  tape.resize(std::max<size_t>(tape.size(), bytesReached<TapeOp>(function)), NAN);
  return run(function.front());
}

LogicalResult Simulator::run(Block &launches) {
  for (Launch launch : launches.getOps<Launch>()) {
    Value flag = launch.getCondition();
    if (flag && cell(flag, launch.getConditionOffset()) == 0)
      continue;
    SimulatedLaunch simulated(*this, launch);
    launch.simulate(simulated);
    if (simulated.leftItsSizes)
      return launch.emitOpError("calls a stage outside its sizes");
    auto loop = dyn_cast<RunsSteps>(*launch);
    for (int64_t step : llvm::seq<int64_t>(loop ? loop.getSteps() : Extent(1))) {
      steps[launch] = step;
      if (failed(run(launch.arguments())))
        return failure();
    }
  }
  return success();
}

SimulatedLaunch::SimulatedLaunch(Simulator &memory, Launch launch)
    : stages(llvm::to_vector(launch.arguments().getOps<StageOp>())),
      buffers(llvm::to_vector(launch.arguments().getOps<BufferArgument>())), memory(memory),
      builder(launch.getContext()) {
  builder.setInsertionPointToEnd(&formula);
}

Term SimulatedLaunch::hold(ArrayRef<Extent> shape, Elements elements) {
  OpSite site(builder, builder.getUnknownLoc());
  Value value = formula.addArgument(tensorType(shape, builder.getF64Type()), site.location);
  held[value] = std::move(elements);
  return site(value);
}

const Scalar *SimulatedLaunch::elementsOf(Value value) {
  if (!held.contains(value)) {
    Operation *op = value.getDefiningOp();
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return elementsOf(x); });
    if (auto several = dyn_cast<Evaluated>(op))
      for (auto [result, elements] : llvm::zip_equal(op->getResults(), several.evaluate(operands)))
        held[result] = std::move(elements);
    else
      held[value] = cast<Computation>(op).evaluate(operands);
  }
  return held[value].data();
}

Elements SimulatedLaunch::callAt(StageOp stage, Point point, ArrayRef<Scalar> inputs) {
  SmallVector<int64_t> index(stage.getSizes().size());
  for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(index.size()))) {
    int64_t &left = point[stage.getCoordinates()[axis]];
    index[axis] = left % stage.getSizes()[axis];
    left /= stage.getSizes()[axis];
  }
  leftItsSizes |= point != Point{};
  llvm::SmallDenseMap<Value, Scalar, 64> known;
  for (auto [argument, x] : llvm::zip_equal(stage.getBody()->getArguments(), inputs))
    known[argument] = x;
  SmallVector<std::pair<double *, double>> stores;
  for (Operation &op : stage.getBody()->without_terminator()) {
    auto x = llvm::map_to_vector<3>(op.getOperands(), [&](Value v) { return known.lookup(v); });
    if (auto access = dyn_cast<Access>(op)) {
      int64_t position = std::inner_product(index.begin(), index.end(), access.getStrides().begin(),
                                            access.getOffset());
      if (auto lookup = dyn_cast<LookupOp>(op))
        position +=
            lookup.getStep() * int64_t(std::fmin(std::fmax(x[0].real(), 0), lookup.getCount() - 1));
      if (auto store = dyn_cast<StoreOp>(op))
        stores.emplace_back(&memory.cell(store.getBuffer(), position), x[0].real());
      else
        known[op.getResult(0)] =
            isa<PositionOp>(op) ? double(position) : memory.cell(op.getOperands().back(), position);
      continue;
    }
    Scalar y = cast<Computation>(op).evaluate(
        llvm::map_to_vector<3>(x, [](const Scalar &number) { return &number; }))[0];
    Type element = elementOf(op.getResult(0));
    known[op.getResult(0)] = isInexact(element) ? y : roundTo(element, y);
  }
  for (auto [cell, x] : stores)
    *cell = x;
  Elements yielded;
  for (Value value : stage.getBody()->getTerminator()->getOperands())
    yielded.push_back(known[value]);
  return yielded;
}

SmallVector<Term> SimulatedLaunch::call(unsigned number, Extents extents, ArrayRef<Term> inputs) {
  StageOp stage = stages[number];
  int64_t c0 = extents.c0, c1 = extents.c1, c2 = extents.c2;
  auto given = llvm::map_to_vector(inputs, [&](Term x) { return elementsOf(x); });
  SmallVector<Elements> outputs(stage.getBody()->getTerminator()->getNumOperands());
  for (int64_t at : llvm::seq(c0 * c1 * c2)) {
    Elements yielded = callAt(stage, {at / c2 / c1, at / c2 % c1, at % c2},
                              llvm::map_to_vector(given, [&](const Scalar *x) { return x[at]; }));
    for (auto [output, x] : llvm::zip_equal(outputs, yielded))
      output.push_back(x);
  }
  return llvm::map_to_vector(outputs, [&](const Elements &x) { return hold({c0, c1, c2}, x); });
}

void SimulatedLaunch::store(unsigned stage, ArrayRef<Term> values) {
  call(stage, {values[0].size(0), values[0].size(1), values[0].size(2)}, values);
}

void SimulatedLaunch::reduce(llvm::iota_range<size_t> phases, unsigned finish, Extents extents,
                             ArrayRef<int64_t> axes, SmallVector<Term> known) {
  for (size_t phase : phases)
    for (Term x : call(phase, extents, known)) {
      std::optional<Combine> how = StageOp(stages[phase]).getCombine();
      Term total = how == Combine::Sum   ? x.sum(axes)
                   : how == Combine::Max ? x.max(axes)
                                         : x.min(axes);
      known.push_back(total.spread(axes, x.shape()));
    }
  for (Term &x : known)
    for (int64_t axis : axes)
      x = x.slice(axis, 0, 1);
  store(finish, known);
}

void SimulatedLaunch::forEachCell(unsigned buffer, ArrayRef<Extent> shape,
                                  function_ref<void(double &)> visit) {
  BufferArgument argument = buffers[buffer];
  Strided position{argument.getOffset(), denseStrides(shape)};
  llvm::copy(argument.strides(), position.strides.begin());
  forEachElement<1>(shape, {position},
                    [&](int64_t at) { visit(memory.cell(argument.getBuffer(), at)); });
}

Term SimulatedLaunch::read(unsigned buffer, ArrayRef<Extent> shape) {
  Elements elements;
  forEachCell(buffer, shape, [&](double &cell) { elements.emplace_back(cell); });
  return hold(shape, elements);
}

void SimulatedLaunch::write(unsigned buffer, Term values) {
  const Scalar *next = elementsOf(values);
  forEachCell(buffer, values.shape(), [&](double &cell) { cell = next++->real(); });
}

void MapLaunch::simulate(SimulatedLaunch &run) { run.call(0, getShape()); }
void TransposeLaunch::simulate(SimulatedLaunch &run) { run.store(1, run.load(0, getShape())); }
void ReduceRowsLaunch::simulate(SimulatedLaunch &run) {
  run.reduce(llvm::seq<size_t>(1, run.stages.size()), 0, getShape(), {1, 2});
}
void ReduceColumnsLaunch::simulate(SimulatedLaunch &run) {
  run.reduce(llvm::seq<size_t>(1, run.stages.size()), 0, getShape(), {1});
}
void ReduceBothLaunch::simulate(SimulatedLaunch &run) {
  auto [c0, c1, c2] = getShape();
  Axes rows{1, 2}, columns{1};
  run.reduce(llvm::seq<size_t>(1, 2), 0, {c1, c0, c2}, getRows() ? columns : rows);
  run.reduce(llvm::seq<size_t>(3, run.stages.size()), 2, getShape(), getRows() ? rows : columns);
}
/// The simulator goes on to the launches in the body, and runs each on its whole problem.
void InTilesLaunch::simulate(SimulatedLaunch &) {}
void LoopLaunch::simulate(SimulatedLaunch &) {}
void LoopByRowsLaunch::simulate(SimulatedLaunch &) {}

} // namespace mlir::ssm
