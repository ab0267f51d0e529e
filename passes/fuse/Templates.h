// What the fuser knows about each kernel template. An op with a template of its own has one entry.
#pragma once

#include "passes/emit/Program.h"
#include "passes/fuse/Groups.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::ssm {

class Lowering;

struct Template {
  /// The orders, slowest axis first, in which the template can go through a group's space at full
  /// speed. Each ends in another axis; the first is the default.
  SmallVector<Shape> (*orders)(const Group &, ssmc::Target);
  void (*lower)(Lowering &, const Group &, ArrayRef<int64_t> order);
  /// Whether pointwise ops on the anchor's result can join it.
  bool takesEpilogue = true;
  /// Whether the anchor's operands have the result's axes, and are best laid out as it is.
  bool operandsAlike = false;
  /// Whether reductions along the last axis can join it too.
  bool holdsRows = false;
};

extern const Template loopTemplate, productTemplate, convolutionTemplate, vandermondeTemplate,
    vandermondeAdjointTemplate, diagonalCorrTemplate, cauchyTemplate, fourierTemplate,
    linesTemplate, searchTemplate, mlstmStabiliserTemplate, mlstmStatesTemplate, mlstmReadTemplate,
    exchangeTemplate;

inline const Template &templateFor(const Group &group) {
  if (!group.anchor)
    return loopTemplate;
  return *TypeSwitch<Operation *, const Template *>(group.anchor)
              .Case<ContractOp>([](auto) { return &productTemplate; })
              .Case<LongConvOp, LongConvAdjointOp, LongCorrOp, DiagonalConvOp>(
                  [](auto) { return &convolutionTemplate; })
              .Case<VandermondeOp>([](auto) { return &vandermondeTemplate; })
              .Case<VandermondeAdjointOp>([](auto) { return &vandermondeAdjointTemplate; })
              .Case<DiagonalCorrOp>([](auto) { return &diagonalCorrTemplate; })
              .Case<CauchyOp>([](auto) { return &cauchyTemplate; })
              .Case<MlstmStabiliserOp>([](auto) { return &mlstmStabiliserTemplate; })
              .Case<MlstmStatesOp>([](auto) { return &mlstmStatesTemplate; })
              .Case<MlstmReadOp>([](auto) { return &mlstmReadTemplate; })
              .Case<ScatterOp, CumulativeOp, ArgsortOp>([](auto) { return &linesTemplate; })
              .Case<ExchangeOp>([](auto) { return &exchangeTemplate; })
              .Case<ArgmaxOp>([](auto) { return &searchTemplate; })
              .Case<RfftOp, IrfftOp, FftOp>([](auto) { return &fourierTemplate; });
}

inline SmallVector<Shape> rowMajorOnly(const Group &group, ssmc::Target) {
  return {allAxes(int64_t(group.space.size()))};
}

/// `order`, with `axis` moved to its end.
inline Shape endingIn(ArrayRef<int64_t> order, int64_t axis) {
  Shape moved(order);
  llvm::erase(moved, axis);
  moved.push_back(axis);
  return moved;
}

} // namespace mlir::ssm
