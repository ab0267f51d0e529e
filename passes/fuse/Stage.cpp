#include "passes/fuse/Stage.h"

namespace mlir::ssm {

StageOp createStage(OpBuilder &builder, Location location, StringRef role,
                    ArrayRef<int64_t> sizes) {
  auto stage =
      StageOp::create(builder, location, role, sizes, Shape(sizes.size()), 2, StringAttr());
  OpBuilder body = OpBuilder::atBlockEnd(&stage.getWork().emplaceBlock());
  YieldOp::create(body, location, ValueRange());
  return stage;
}

Value takeValue(StageOp stage, Type element) {
  return stage.getBody()->addArgument(RankedTensorType::get({}, element), stage.getLoc());
}

void giveValue(StageOp stage, Value value) {
  Operation *yield = stage.getBody()->getTerminator();
  yield->insertOperands(yield->getNumOperands(), value);
}

Value appendLoad(StageOp stage, Location location, Value buffer, const Strided &position) {
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  return LoadOp::create(builder, location, RankedTensorType::get({}, elementOf(buffer)), buffer,
                        position.strides, position.offset);
}

void appendStore(StageOp stage, Location location, Value value, Value buffer,
                 const Strided &position) {
  OpBuilder builder = OpBuilder::atBlockTerminator(stage.getBody());
  StoreOp::create(builder, location, value, buffer, position.strides, position.offset);
}

SmallVector<Shape> stridesOf(ArrayRef<StageOp> stages) {
  SmallVector<Shape> strides;
  for (StageOp stage : stages)
    for (Access access : stage.getOps<Access>())
      strides.emplace_back(access.getStrides());
  return strides;
}

Shape movingAxes(ArrayRef<int64_t> sizes, ArrayRef<int64_t> order,
                 std::optional<ArrayRef<int64_t>> among) {
  return llvm::filter_to_vector(order, [&](int64_t axis) {
    return sizes[axis] > 1 && (!among || llvm::is_contained(*among, axis));
  });
}

int64_t extentOf(ArrayRef<int64_t> sizes, ArrayRef<int64_t> axes) {
  return countOf(llvm::map_to_vector(axes, [&](int64_t axis) { return sizes[axis]; }));
}

Shape extentsOf(ArrayRef<int64_t> sizes, const Coordinates &coordinates) {
  return llvm::map_to_vector(coordinates, [&](const Shape &axes) { return extentOf(sizes, axes); });
}

Shape takeCollapsible(Shape &axes, ArrayRef<int64_t> sizes, ArrayRef<Shape> accesses) {
  Shape taken;
  auto continues = [&](const Shape &strides) {
    return strides[axes.back()] == strides[taken.front()] * sizes[taken.front()];
  };
  while (!axes.empty() && (taken.empty() || llvm::all_of(accesses, continues)))
    taken.insert(taken.begin(), axes.pop_back_val());
  return taken;
}

void settle(StageOp stage, const Coordinates &coordinates, int64_t inner) {
  SmallVector<Shape> accesses = stridesOf(stage);
  Shape sizes, owners, lastAxes;
  for (int64_t coordinate : {2, 1, 0})
    for (Shape left = movingAxes(stage.getSizes(), coordinates[coordinate]); !left.empty();) {
      Shape joined = takeCollapsible(left, stage.getSizes(), accesses);
      sizes.insert(sizes.begin(), extentOf(stage.getSizes(), joined));
      owners.insert(owners.begin(), coordinate);
      lastAxes.insert(lastAxes.begin(), joined.back());
    }
  for (Access access : stage.getOps<Access>())
    access.setStrides(
        llvm::map_to_vector(lastAxes, [&](int64_t axis) { return access.getStrides()[axis]; }));
  stage.setSizes(sizes);
  stage.setCoordinates(owners);
  stage.setInner(inner);
}

StageOp inRows(StageOp stage) {
  auto last = int64_t(stage.getSizes().size()) - 1;
  settle(stage, {Shape(), allAxes(last), {last}});
  return stage;
}

} // namespace mlir::ssm
