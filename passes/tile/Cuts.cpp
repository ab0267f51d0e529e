#include "passes/tile/Cuts.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {
namespace {

using Digits = SmallVector<std::pair<Extent, Extent>>;

/// The extents of the leading coordinates whose indices the kernel computes independently. There
/// are none for a kernel that has no tiled form.
Shape parallelExtents(Launch launch) {
  return TypeSwitch<Operation *, Shape>(launch)
      .Case<MapLaunch, TransposeLaunch>([](auto op) { return Shape(op.shapeFields()); })
      .Case([](ReduceRowsLaunch op) { return Shape{op.getShape().c0}; })
      .Case<GemmLaunch, ThinGemmLaunch>(
          [](auto op) { return Shape{op.getShape().batch, op.getShape().m, op.getShape().n}; })
      .Default(Shape());
}

void describeAxes(Access access, BufferUse &use) {
  auto stage = cast<StageOp>(access->getParentOp());
  use.axes.assign(3, {1, 0});
  for (auto [size, coordinate, stride] :
       llvm::zip_equal(stage.getSizes(), stage.getCoordinates(), access.getStrides())) {
    auto [extent, step] = use.axes[coordinate];
    if (use.below[coordinate] == 1 && (extent == 1 || step == size * stride)) {
      use.axes[coordinate] = {extent * size, stride};
    } else {
      use.below[coordinate] *= size;
      use.axes.emplace_back(size, stride);
    }
  }
}

Digits axesOf(BufferArgument argument) {
  return TypeSwitch<Operation *, Digits>(argument->getParentOp())
      .Case<GemmLaunch, ThinGemmLaunch>([&](auto gemm) -> Digits {
        auto x = cast<MatrixOp>(*argument);
        GemmShape shape = gemm.getShape();
        bool isLhs = !x->getPrevNode();
        return {{shape.batch, x.batch()},
                {shape.m, isLhs ? x.row() : Extent(0)},
                {shape.n, isLhs ? Extent(0) : x.column()},
                {shape.k, isLhs ? x.column() : x.row()},
                {shape.outer, x.outer()},
                {gemm.getGroups(), x.group()}};
      })
      .Default(Digits());
}

/// Makes a use of a step's part of a buffer one of the whole buffer, with the step as an axis.
void widenToAllSteps(BufferUse &use) {
  while (auto part = use.buffer.getDefiningOp<StepBufferOp>()) {
    Extent steps = part.loop().getSteps(), stride = part.getStride();
    use.buffer = part.getBuffer();
    use.offset += part.getOffset() + std::min<Extent>(0, (steps - 1) * stride);
    if (!use.axes.empty())
      use.axes.emplace_back(steps, abs(stride));
  }
}

/// Whether the index along `axes[which]` can be recovered as address / stride % size.
bool isDigit(const Digits &axes, size_t which, Extent offset) {
  auto [count, unit] = axes[which];
  if (unit <= 0)
    return count == 1;
  Extent period = count * unit, below = offset % period;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    auto [size, stride] = axis;
    if (stride < 0)
      return false;
    if (i != which && !isMultipleOf(stride, period))
      below += (size - 1) * stride;
  }
  return canAssumeLess(below, unit);
}

} // namespace

std::optional<Pitch> BufferUse::pitch(Cut cut, TileShape sequences) const {
  if (axes.empty() || !isMultipleOf(cut.perStep, below[cut.time]) ||
      (cut.batch != cut.time && below[cut.batch] != 1))
    return std::nullopt;
  Digits all = axes;
  Extent perStep = cut.perStep / below[cut.time], time = all[cut.time].second * perStep;
  Extent batch = cut.batch == cut.time ? time * sequences.length : all[cut.batch].second;
  batch = sequences.batch == 1 ? Extent(0) : batch;
  all[cut.batch].first = 1;
  all[cut.time].first = perStep;
  all.append({{sequences.batch, batch}, {sequences.length, time}});
  if (!isDigit(all, all.size() - 2, offset) || !isDigit(all, all.size() - 1, offset))
    return std::nullopt;
  return Pitch{batch, time};
}

SmallVector<BufferUse> usesOf(Launch launch) {
  SmallVector<BufferUse> uses;
  launch.walk([&](Operation *op) {
    if (auto argument = dyn_cast<BufferArgument>(op)) {
      uses.push_back(
          {argument.getBuffer(), argument.getWritten(), argument.getOffset(), axesOf(argument)});
    } else if (auto inner = dyn_cast<Launch>(op); inner && inner.getCondition()) {
      uses.push_back({inner.getCondition(), false, inner.getConditionOffset()});
    } else if (isa<LoadOp, StoreOp, LookupOp>(op)) {
      auto access = cast<Access>(op);
      // The stage of a recurrence's parameters has coordinates other than batch, channel and time.
      Operation *stage = op->getParentOp();
      bool parameters = isa<CarriesState>(stage->getParentOp()) && !stage->getPrevNode();
      uses.push_back({op->getOperands().back(), isa<StoreOp>(op), access.getOffset()});
      if (!parameters && !isa<LookupOp>(op))
        describeAxes(access, uses.back());
    }
  });
  llvm::for_each(uses, widenToAllSteps);
  return uses;
}

SmallVector<Cut> cutsOf(Launch launch, TileShape sequences) {
  if (launch.getCondition())
    return {};
  Shape extents = parallelExtents(launch);
  SmallVector<Cut> cuts;
  for (int64_t time : llvm::seq<int64_t>(extents.size()))
    for (int64_t batch : llvm::seq<int64_t>(extents.size())) {
      Extent steps = sequences.length * (batch == time ? sequences.batch : Extent(1));
      if (isMultipleOf(extents[time], steps) &&
          (batch == time || extents[batch] == sequences.batch))
        cuts.push_back({batch, time, extents[time] / steps});
    }
  return cuts;
}

} // namespace mlir::ssm
