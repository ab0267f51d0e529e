// A function's schedule as plain data: which values each launch computes, and how the stored ones
// are laid out. The passes read it from the ops of Schedule.td, and write it back to them.
#pragma once

#include "dialect/launch/FusionRoots.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::ssm {

struct Member {
  AffineMap index; ///< Maps the group's space to the elements of the value.
  /// Maps the group's space to the elements of the op's operand. Only a reduction has one.
  AffineMap operandIndex;
  /// The pass over a row that computes the value. If `perRow`, the first pass that can use it.
  unsigned phase = 0;
  bool perRow = false; ///< It is the result of a reduction, or is computed only from such results.
  bool stored = false;
};

/// The fusion roots that one kernel computes, in one loop nest.
struct Group {
  /// The op whose kernel runs the group, with the other members as its epilogue. If there is none,
  /// the group is a plain loop over elementwise ops and reductions.
  KernelLowering anchor;
  Value condition; ///< If there is one, the group is skipped while this truth value is false.
  Shape space;     ///< The extents of the loops.
  Axes reduced;    ///< The axes that all of the group's reductions combine.
  std::optional<Axes> order; ///< The axes from the outermost loop in, once layout has run.
  unsigned phases = 1;       ///< How many times the kernel passes over each row.
  llvm::MapVector<Value, Member> members;

  FusionRules rules() const {
    return anchor ? KernelLowering(anchor).fusionRules() : FusionRules();
  }
  /// Whether its innermost loop is one that its reductions combine. It must have an order.
  bool runsAlongRows() const {
    Axes moving = nonUnitAxes(space, *order); // NOLINT(bugprone-unchecked-optional-access)
    return moving.empty() || llvm::is_contained(reduced, moving.back());
  }
};

/// Where a root's elements are: in the buffer of `owner`. That is the root itself, unless it is an
/// operand of a concat or a reshape of other memory.
struct Place {
  Value owner;
  Strided position;
};

struct Schedule {
  /// Reads the schedule of `function`. If it has none, there are no groups.
  explicit Schedule(func::FuncOp function);
  /// Gives the function this schedule, in place of any that it has.
  void write() const;

  /// The concat in whose memory `root` is computed, if there is one.
  ConcatOp concatOf(Value root) const;
  /// Null until `root` has a layout.
  std::optional<Place> placeOf(Value root) const;

  func::FuncOp function;
  std::vector<Group> groups; ///< Each comes after all that it reads.
  FusionRoots roots;
  DenseMap<Value, Strides> strides;

private:
  DenseMap<Value, OpOperand *> concatUses;
};

/// Null if the group pass has not run on `function`.
ScheduleOp scheduleOf(func::FuncOp function);
/// Whether the layout pass has run on it too.
bool hasLayouts(func::FuncOp function);

/// As the methods of KernelLowering, for a group with no anchor.
SmallVector<Axes> plainLoopOrders(const Group &group);
void lowerPlainLoop(LaunchBuilder &launches, const Group &group);

} // namespace mlir::ssm
