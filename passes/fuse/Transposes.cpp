#include "passes/fuse/Transposes.h"

namespace mlir::ssm {
namespace {

/// Below these, a strided access costs less than another launch.
constexpr int64_t shortestSide = 16, fewestElements = 4096;

/// The axis along which an access is contiguous, if going along `inner` instead is costly; else -1.
int64_t crossingAxis(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides, int64_t inner) {
  int64_t fastest = fastestAxis(sizes, strides);
  bool crosses = fastest >= 0 && fastest != inner && strides[inner] != 0 && strides[fastest] == 1 &&
                 std::min(sizes[fastest], sizes[inner]) >= shortestSide &&
                 countTouched(sizes, strides) >= fewestElements;
  return crosses ? fastest : -1;
}

/// The axis along which all loads that move with `inner` are contiguous instead; else -1.
int64_t commonCrossingAxis(StageOp stage, int64_t inner) {
  int64_t common = -1;
  for (LoadOp load : stage.getOps<LoadOp>()) {
    if (countTouched(stage.getSizes(), load.getStrides()) < countOf(stage.getSizes()))
      continue;
    int64_t axis = crossingAxis(stage.getSizes(), load.getStrides(), inner);
    if (axis < 0 || (common >= 0 && axis != common))
      return -1;
    common = axis;
  }
  return common;
}

/// Launches `source`, which yields one value, along axis `from`, and stores it along `onto`.
void transpose(Lowering &lowering, StageOp source, int64_t from, int64_t onto, const Memory &to) {
  Location location = source.getLoc();
  Shape sizes(source.getSizes());
  Type element = elementOf(to.buffer);
  StageOp store = lowering.stage(location, "Store", sizes);
  appendStore(store, location, takeValue(store, element), to.buffer, to.position);
  Coordinates coordinates{without(allAxes(int64_t(sizes.size())), {from, onto}), {onto}, {from}};
  source.setRole("Load");
  settle(source, coordinates, 2);
  settle(store, coordinates, 1);
  lowering.launch(
      location, "transpose", cppName(accumulatorType(element)).str(),
      {lowering.aggregate("ssmc::Extents", extentsOf(sizes, coordinates)), source, store});
}

StageOp loadingStage(Lowering &lowering, Location location, StringRef role, const Memory &from,
                     ArrayRef<int64_t> sizes) {
  StageOp stage = lowering.stage(location, role, sizes);
  giveValue(stage, appendLoad(stage, location, from.buffer, from.position));
  return stage;
}

/// Elements are written once, so a copy that an earlier launch was sure to make still holds.
Memory transposedCopy(Lowering &lowering, Location location, const Memory &original,
                      ArrayRef<int64_t> sizes, ArrayRef<int64_t> order) {
  Shape moving = movingAxes(sizes, order), key{original.position.offset};
  for (int64_t axis : moving)
    key.append({sizes[axis], original.position.strides[axis]});
  Value &known = lowering.transposed[original.buffer][key];
  if (known)
    return {known, {0, denseStrides(sizes, moving)}};
  Memory copy = lowering.allocate(location, elementOf(original.buffer), sizes, order);
  known = lowering.condition ? Value() : copy.buffer;
  lowering.before([&] {
    transpose(lowering, loadingStage(lowering, location, "", original, sizes),
              fastestAxis(sizes, original.position.strides), order.back(), copy);
  });
  return copy;
}

/// Applies if `body` stores one value, across the layout of all that it loads.
LogicalResult launchAsTranspose(Lowering &lowering, StageOp body) {
  if (!llvm::hasSingleElement(body.getOps<StoreOp>()))
    return failure();
  StoreOp store = *body.getOps<StoreOp>().begin();
  int64_t onto = fastestAxis(body.getSizes(), store.getStrides());
  int64_t from = onto < 0 ? -1 : commonCrossingAxis(body, onto);
  if (from < 0)
    return failure();
  Memory to{store.getBuffer(), {int64_t(store.getOffset()), Shape(store.getStrides())}};
  giveValue(body, store.getValue());
  store.erase();
  transpose(lowering, body, from, onto, to);
  return success();
}

} // namespace

void alignAccesses(Lowering &lowering, StageOp stage, ArrayRef<int64_t> order) {
  if (order.empty())
    return;
  int64_t inner = order.back();
  for (Access access : stage.getOps<Access>()) {
    int64_t fastest = crossingAxis(stage.getSizes(), access.getStrides(), inner);
    if (fastest < 0 || isa<PositionOp, LookupOp>(access))
      continue;
    Shape sizes(stage.getSizes());
    for (auto [size, stride] : llvm::zip_equal(sizes, access.getStrides()))
      size = stride == 0 ? 1 : size;
    OpOperand &buffer = access->getOpOperands().back();
    Location location = access.getLoc();
    Memory original{buffer.get(), {int64_t(access.getOffset()), Shape(access.getStrides())}}, copy;
    if (auto load = dyn_cast<LoadOp>(*access)) {
      copy = transposedCopy(lowering, location, original, sizes, order);
      load.setOffset(0);
    } else {
      copy = lowering.allocate(location, elementOf(original.buffer), sizes, order);
      cast<StoreOp>(*access).setOffset(0);
      lowering.afterwards([=, &lowering] {
        StageOp source = loadingStage(lowering, location, "", copy, sizes);
        transpose(lowering, source, inner, fastest, original);
      });
    }
    buffer.set(copy.buffer);
    access.setStrides(copy.position.strides);
  }
}

StageOp alignOperand(Lowering &lowering, StageOp stage, ArrayRef<int64_t> order) {
  int64_t common = commonCrossingAxis(stage, order.back());
  if (common < 0) {
    alignAccesses(lowering, stage, order);
    return stage;
  }
  Type element = elementOf(stage.getBody()->getTerminator()->getOperand(0));
  Memory copy = lowering.allocate(stage.getLoc(), element, stage.getSizes(), order);
  StageOp replacement =
      loadingStage(lowering, stage.getLoc(), stage.getRole(), copy, stage.getSizes());
  lowering.before([&] { transpose(lowering, stage, common, order.back(), copy); });
  return replacement;
}

Memory copyInOrder(Lowering &lowering, Location location, const Memory &from,
                   ArrayRef<int64_t> sizes, ArrayRef<int64_t> order) {
  Shape own(sizes.size(), 1);
  for (int64_t axis : order)
    own[axis] = sizes[axis];
  Memory copy = lowering.allocate(location, elementOf(from.buffer), own, order);
  StageOp body = lowering.stage(location, "Body", own);
  appendStore(body, location, appendLoad(body, location, from.buffer, from.position), copy.buffer,
              copy.position);
  lowering.before([&] { launchMap(lowering, body, order); });
  return copy;
}

void launchMap(Lowering &lowering, StageOp body, ArrayRef<int64_t> order) {
  if (succeeded(launchAsTranspose(lowering, body)))
    return;
  Shape sizes(body.getSizes()), left = movingAxes(sizes, order);
  alignAccesses(lowering, body, left);
  Coordinates coordinates;
  for (int coordinate : {2, 1})
    coordinates[coordinate] = takeCollapsible(left, sizes, stridesOf(body));
  coordinates[0] = left;
  settle(body, coordinates);
  lowering.launch(body.getLoc(), "map", {},
                  {lowering.aggregate("ssmc::Extents", extentsOf(sizes, coordinates)), body});
}

} // namespace mlir::ssm
