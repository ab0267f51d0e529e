#include "dialect/launch/Stage.h"

namespace mlir::ssm {

StageOp createStage(Location location, StringRef role, ArrayRef<Extent> sizes) {
  OpBuilder builder(location.getContext());
  auto stage =
      StageOp::create(builder, location, role, sizes, Axes(sizes.size()), 2, CombineAttr());
  OpBuilder body = OpBuilder::atBlockEnd(&stage.getWork().emplaceBlock());
  YieldOp::create(body, location, ValueRange());
  return stage;
}

Value addStageInput(StageOp stage, Type element) {
  return stage.getBody()->addArgument(tensorType({}, element), stage.getLoc());
}

void addStageOutput(StageOp stage, Value value) {
  Operation *yield = stage.getBody()->getTerminator();
  yield->insertOperands(yield->getNumOperands(), value);
}

Value appendLoad(StageOp stage, Location location, const Memory &from) {
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  return LoadOp::create(builder, location, tensorType({}, elementOf(from.buffer)), from.buffer,
                        from.position.strides, from.position.offset);
}

void appendStore(StageOp stage, Location location, Value value, const Memory &to) {
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  StoreOp::create(builder, location, value, to.buffer, to.position.strides, to.position.offset);
}

SmallVector<Strides> stridesOf(ArrayRef<StageOp> stages) {
  SmallVector<Strides> strides;
  for (StageOp stage : stages)
    for (Access access : stage.getOps<Access>())
      strides.emplace_back(access.getStrides());
  return strides;
}

Extents extentsOf(ArrayRef<Extent> sizes, const Coordinates &coordinates) {
  auto [c0, c1, c2] = coordinates;
  return {extentOf(sizes, c0), extentOf(sizes, c1), extentOf(sizes, c2)};
}

int64_t fastestAxis(ArrayRef<Extent> sizes, ArrayRef<Extent> strides) {
  constexpr int64_t shortestVector = 4;
  int64_t best = -1;
  for (int64_t axis : allAxes(sizes.size()))
    if (sizes[axis].hint() >= shortestVector && strides[axis] != 0 &&
        (best < 0 || std::abs(strides[axis].hint()) <= std::abs(strides[best].hint())))
      best = axis;
  return best;
}

Extent countTouched(ArrayRef<Extent> sizes, ArrayRef<Extent> strides) {
  Extent count = 1;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    count *= stride == 0 ? Extent(1) : size;
  return count;
}

Axes popCollapsible(Axes &axes, ArrayRef<Extent> sizes, ArrayRef<Strides> accesses) {
  Axes taken;
  auto continues = [&](const Strides &strides) {
    return strides[axes.back()] == strides[taken.front()] * sizes[taken.front()];
  };
  while (!axes.empty() && (taken.empty() || llvm::all_of(accesses, continues)))
    taken.insert(taken.begin(), axes.pop_back_val());
  return taken;
}

StageOp assignCoordinates(StageOp stage, const Coordinates &coordinates, int64_t inner) {
  SmallVector<Strides> accesses = stridesOf(stage);
  Shape sizes;
  Axes owners, lastAxes;
  for (int64_t coordinate : {2, 1, 0})
    for (Axes left = nonUnitAxes(stage.getSizes(), coordinates[coordinate]); !left.empty();) {
      Axes joined = popCollapsible(left, stage.getSizes(), accesses);
      sizes.insert(sizes.begin(), extentOf(stage.getSizes(), joined));
      owners.insert(owners.begin(), coordinate);
      lastAxes.insert(lastAxes.begin(), joined.back());
    }
  for (Access access : stage.getOps<Access>())
    access.setStrides(picked(access.getStrides(), lastAxes));
  stage.setSizes(sizes);
  stage.setCoordinates(owners);
  stage.setInner(inner);
  return stage;
}

StageOp assignRowCoordinates(StageOp stage) {
  auto last = int64_t(stage.getSizes().size()) - 1;
  return assignCoordinates(stage, {Axes(), allAxes(last), {last}});
}

} // namespace mlir::ssm
