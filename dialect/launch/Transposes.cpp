#include "dialect/launch/Transposes.h"

namespace mlir::ssm {
namespace {

/// Below these sizes, a strided access costs less than another launch.
constexpr int64_t shortestSide = 16, fewestElements = 4096;

/// The contiguous axis of an access that is large and is strided along `inner`; otherwise -1.
int64_t transposeAxis(ArrayRef<Extent> sizes, ArrayRef<Extent> strides, int64_t inner) {
  int64_t fastest = fastestAxis(sizes, strides);
  bool pays = fastest >= 0 && fastest != inner && strides[inner] != 0 && strides[fastest] == 1 &&
              std::min(sizes[fastest].hint(), sizes[inner].hint()) >= shortestSide &&
              countTouched(sizes, strides).hint() >= fewestElements;
  return pays ? fastest : -1;
}

/// The `transposeAxis` that all full-size loads of `stage` share; otherwise -1.
int64_t commonTransposeAxis(StageOp stage, int64_t inner) {
  int64_t common = -1;
  for (LoadOp load : stage.getOps<LoadOp>()) {
    if (countTouched(stage.getSizes(), load.getStrides()) != countOf(stage.getSizes()))
      continue;
    int64_t axis = transposeAxis(stage.getSizes(), load.getStrides(), inner);
    if (axis < 0 || (common >= 0 && axis != common))
      return -1;
    common = axis;
  }
  return common;
}

/// Launches a transpose that runs `source` along axis `from`, and stores its value along `onto`.
void transpose(LaunchBuilder &launches, StageOp source, int64_t from, int64_t onto,
               const Memory &to) {
  Location location = source.getLoc();
  Shape sizes(source.getSizes());
  Type element = elementOf(to.buffer);
  StageOp store = createStage(location, "Store", sizes);
  appendStore(store, location, addStageInput(store, element), to);
  Coordinates coordinates{without(allAxes(sizes.size()), {from, onto}), {onto}, {from}};
  source.setRole("Load");
  launches.launch<TransposeLaunch>(
      location,
      {assignCoordinates(source, coordinates, 2), assignCoordinates(store, coordinates, 1)},
      accumulatorType(element), extentsOf(sizes, coordinates));
}

StageOp loadingStage(Location location, StringRef role, const Memory &from,
                     ArrayRef<Extent> sizes) {
  StageOp stage = createStage(location, role, sizes);
  addStageOutput(stage, appendLoad(stage, location, from));
  return stage;
}

/// A buffer is written only once, so an earlier copy can be reused if it was unconditional.
Memory transposedCopy(LaunchBuilder &launches, Location location, const Memory &original,
                      ArrayRef<Extent> sizes, ArrayRef<int64_t> order) {
  Axes moving = nonUnitAxes(sizes, order);
  Shape key{original.position.offset};
  for (int64_t axis : moving)
    key.append({sizes[axis], original.position.strides[axis]});
  Value &known = launches.transposed[original.buffer][key];
  if (known)
    return {known, {0, denseStrides(sizes, moving)}};
  Memory copy = launches.allocate(location, elementOf(original.buffer), sizes, order);
  known = launches.condition ? Value() : copy.buffer;
  launches.prepare([&] {
    transpose(launches, loadingStage(location, "", original, sizes),
              fastestAxis(sizes, original.position.strides), order.back(), copy);
  });
  return copy;
}

/// Whether a load is strided along `inner` and reads each of its elements many times, as that of a
/// filter's taps does. On the CPU, one such load can keep a whole stage from being vectorised.
bool isSmallAndStrided(LoadOp load, ArrayRef<Extent> sizes, int64_t inner) {
  constexpr int64_t manyTimes = 64;
  Extent stride = load.getStrides()[inner];
  int64_t touched = countTouched(sizes, load.getStrides()).hint();
  return stride != 0 && stride != 1 && sizes[inner].hint() >= shortestSide &&
         countOf(sizes).hint() >= manyTimes * std::max(touched, fewestElements / 8);
}

/// Succeeds if `body` has one store, and all its large loads are strided in that store's order.
LogicalResult launchAsTranspose(LaunchBuilder &launches, StageOp body) {
  if (!llvm::hasSingleElement(body.getOps<StoreOp>()))
    return failure();
  StoreOp store = *body.getOps<StoreOp>().begin();
  int64_t onto = fastestAxis(body.getSizes(), store.getStrides());
  int64_t from = onto < 0 ? -1 : commonTransposeAxis(body, onto);
  if (from < 0)
    return failure();
  Memory to = accessedBy(store);
  addStageOutput(body, store.getValue());
  store.erase();
  transpose(launches, body, from, onto, to);
  return success();
}

} // namespace

StageOp alignAccesses(LaunchBuilder &launches, StageOp stage, ArrayRef<int64_t> order) {
  if (order.empty())
    return stage;
  int64_t inner = order.back();
  for (Access access : stage.getOps<Access>()) {
    int64_t fastest = transposeAxis(stage.getSizes(), access.getStrides(), inner);
    auto load = dyn_cast<LoadOp>(*access);
    bool isSmall = fastest < 0 && load && launches.target == ssmc::Target::Cpu &&
                   isSmallAndStrided(load, stage.getSizes(), inner);
    if ((fastest < 0 && !isSmall) || isa<PositionOp, LookupOp>(access))
      continue;
    Shape sizes(stage.getSizes());
    for (auto [size, stride] : llvm::zip_equal(sizes, access.getStrides()))
      size = stride == 0 ? Extent(1) : size;
    OpOperand &buffer = access->getOpOperands().back();
    Location location = access.getLoc();
    Memory original = accessedBy(access), copy;
    if (load) {
      copy = (isSmall ? copyInOrder : transposedCopy)(launches, location, original, sizes, order);
      load.setOffset(0);
    } else {
      copy = launches.allocate(location, elementOf(original.buffer), sizes, order);
      cast<StoreOp>(*access).setOffset(0);
      launches.afterNextLaunch([=, &launches] {
        StageOp source = loadingStage(location, "", copy, sizes);
        transpose(launches, source, inner, fastest, original);
      });
    }
    buffer.set(copy.buffer);
    access.setStrides(copy.position.strides);
  }
  return stage;
}

Axes bestOrderToLoad(StageOp stage, ArrayRef<Axes> orders) {
  return std::ranges::max(orders, {}, [&](const Axes &order) {
    int64_t count = 0;
    for (LoadOp op : stage.getOps<LoadOp>())
      if (abs(op.getStrides()[order.back()]) == 1)
        count += countTouched(stage.getSizes(), op.getStrides()).hint();
    return count;
  });
}

StageOp alignOperand(LaunchBuilder &launches, StageOp stage, ArrayRef<int64_t> order) {
  int64_t common = commonTransposeAxis(stage, order.back());
  if (common < 0)
    return alignAccesses(launches, stage, order);
  Type element = elementOf(stage.getBody()->getTerminator()->getOperand(0));
  Memory copy = launches.allocate(stage.getLoc(), element, stage.getSizes(), order);
  StageOp replacement = loadingStage(stage.getLoc(), stage.getRole(), copy, stage.getSizes());
  launches.prepare([&] { transpose(launches, stage, common, order.back(), copy); });
  return replacement;
}

Memory copyInOrder(LaunchBuilder &launches, Location location, const Memory &from,
                   ArrayRef<Extent> sizes, ArrayRef<int64_t> order) {
  Shape own(sizes.size(), 1);
  for (int64_t axis : order)
    own[axis] = sizes[axis];
  Memory copy = launches.allocate(location, elementOf(from.buffer), own, order);
  StageOp body = createStage(location, "Body", own);
  appendStore(body, location, appendLoad(body, location, from), copy);
  launches.prepare([&] { launchMap(launches, body, order); });
  return copy;
}

void launchMap(LaunchBuilder &launches, StageOp body, ArrayRef<int64_t> order) {
  if (succeeded(launchAsTranspose(launches, body)))
    return;
  Shape sizes(body.getSizes());
  Axes left = nonUnitAxes(sizes, order);
  alignAccesses(launches, body, left);
  Coordinates coordinates;
  for (int coordinate : {2, 1})
    coordinates[coordinate] = popCollapsible(left, sizes, stridesOf(body));
  coordinates[0] = left;
  launches.launch<MapLaunch>(body.getLoc(), {assignCoordinates(body, coordinates)},
                             extentsOf(sizes, coordinates));
}

} // namespace mlir::ssm
