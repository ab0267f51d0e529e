#include "passes/tile/Cuts.h"

#include "llvm/ADT/StringSwitch.h"

namespace mlir::ssm {
namespace {

using Axes = SmallVector<std::pair<int64_t, int64_t>>;

ArrayRef<int64_t> shapeOfLaunch(KernelOp kernel) {
  return (*kernel.getOps<ParamOp>().begin()).getInts();
}

Axes axesOf(Access access) {
  auto stage = cast<StageOp>(access->getParentOp());
  Axes axes(3, {1, 0});
  for (auto [size, coordinate, stride] :
       llvm::zip_equal(stage.getSizes(), stage.getCoordinates(), access.getStrides())) {
    auto &[extent, step] = axes[coordinate];
    if (extent > 1 && step != size * stride)
      return {};
    extent *= size;
    step = stride;
  }
  return axes;
}

/// Of a gemm's first or second operand.
Axes axesOf(ParamOp matrix, KernelOp kernel, bool first) {
  ArrayRef<int64_t> shape = shapeOfLaunch(kernel), strides = matrix.getInts();
  int64_t groups = (*kernel.getOps<StageOp>().begin()).getBody()->getNumArguments();
  return {{shape[0], strides[0]},
          {shape[1], first ? strides[3] : 0},
          {shape[2], first ? 0 : strides[4]},
          {shape[3], strides[first ? 4 : 3]},
          {shape[4], strides[1]},
          {groups, strides[2]}};
}

/// Whether the index along `axes[which]` is address / stride % size.
bool isDigit(const Axes &axes, size_t which, int64_t offset) {
  auto [count, unit] = axes[which];
  if (unit <= 0)
    return count == 1;
  int64_t period = count * unit, below = offset % period;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    auto [size, stride] = axis;
    if (stride < 0)
      return false;
    if (i != which && stride % period != 0)
      below += (size - 1) * stride;
  }
  return below < unit;
}

} // namespace

std::optional<Pitch> Use::pitch(Cut cut, Sequences sequences) const {
  if (axes.empty())
    return std::nullopt;
  Axes all = axes;
  int64_t time = all[cut.time].second * cut.perStep;
  int64_t batch = cut.batch == cut.time ? time * sequences.length : all[cut.batch].second;
  batch = sequences.batch == 1 ? 0 : batch;
  all[cut.batch].first = 1;
  all[cut.time].first = cut.perStep;
  all.append({{sequences.batch, batch}, {sequences.length, time}});
  if (!isDigit(all, all.size() - 2, offset) || !isDigit(all, all.size() - 1, offset))
    return std::nullopt;
  return Pitch{batch, time};
}

SmallVector<Use> usesOf(KernelOp kernel) {
  SmallVector<Use> uses;
  kernel.walk([&](Operation *op) {
    if (auto param = dyn_cast<ParamOp>(op); param && param.getBuffer()) {
      uses.push_back({param.getBuffer(), param.getWritten(), int64_t(param.getOffset()),
                      kernel.getAlgorithm() == "gemm" && param != kernel.condition()
                          ? axesOf(param, kernel, uses.empty())
                          : Axes()});
    } else if (isa<LoadOp, StoreOp, LookupOp>(op)) {
      auto access = cast<Access>(op);
      // An SSM's modes have coordinates of their own.
      bool regular = !isa<LookupOp>(op) && cast<StageOp>(op->getParentOp()).getRole() != "Modes";
      uses.push_back({op->getOperands().back(), isa<StoreOp>(op), int64_t(access.getOffset()),
                      regular ? axesOf(access) : Axes()});
    }
  });
  return uses;
}

SmallVector<Cut> cutsOf(KernelOp kernel, Sequences sequences) {
  if (kernel.getConditional())
    return {};
  int64_t independent = llvm::StringSwitch<int64_t>(kernel.getAlgorithm())
                            .Cases({"map", "transpose", "gemm"}, 3)
                            .Case("reduce_rows", 1)
                            .Default(0);
  SmallVector<Cut> cuts;
  for (int64_t time : llvm::seq(independent))
    for (int64_t batch : llvm::seq(independent)) {
      ArrayRef<int64_t> extents = shapeOfLaunch(kernel);
      int64_t steps = sequences.length * (batch == time ? sequences.batch : 1);
      if (extents[time] % steps == 0 && (batch == time || extents[batch] == sequences.batch))
        cuts.push_back({batch, time, extents[time] / steps});
    }
  return cuts;
}

} // namespace mlir::ssm
