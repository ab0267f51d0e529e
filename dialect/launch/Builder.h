// What a lowering uses to build its launches, their stages and their buffers.
#pragma once

#include "dialect/launch/Schedule.h"
#include "dialect/launch/Stage.h"

#include <map>

namespace mlir::ssm {

/// Appends to the function on buffers that replaces a scheduled function on values. Stages and
/// buffer arguments are created detached, and `launch` then takes them into its body.
class LaunchBuilder {
public:
  LaunchBuilder(func::FuncOp function, const Schedule &schedule, ssmc::Target target,
                bool fusedProducts)
      : schedule(schedule), target(target), fusedProducts(fusedProducts),
        builder(function.front().getTerminator()) {}

  /// The place after the last launch.
  OpSite site(Location location) { return {builder, location}; }

  /// Gives `owner` this buffer. Any other value gets a new one when it is first needed.
  void bind(Value owner, Value buffer) { buffers[owner] = buffer; }
  /// The memory of a root, or of a view of one, at `index`.
  Memory memoryOf(Value value, AffineMap index);
  /// New memory for the axes of `sizes` that are in `order`. Any other axis has stride zero.
  Memory allocate(Location location, Type element, ArrayRef<Extent> sizes, ArrayRef<int64_t> order);

  /// A stage that yields the elements of `operand`.
  StageOp operandStage(StringRef role, Value operand);
  /// A stage that takes the anchor's results from the template, and runs the rest of the group.
  StageOp epilogue(const Group &group);

  /// An argument of a class made from `BufferArgumentOp`.
  template <class Op, class... Lists>
  Op argument(const Memory &memory, bool written, const Lists &...strides) {
    OpBuilder detached(builder.getContext());
    return Op::create(detached, builder.getUnknownLoc(), memory.buffer, strides...,
                      memory.position.offset, written);
  }
  PointerOp pointerTo(Value value, bool written) {
    return argument<PointerOp>(memoryOf(value, ownIndex(value)), written);
  }

  /// Appends a launch. `attributes` are its template arguments, its problem and its scalars.
  template <class Op, class... Attributes>
  void launch(Location location, ArrayRef<Operation *> arguments, const Attributes &...attributes) {
    Memory flag = condition ? memoryOf(condition, ownIndex(condition)) : Memory();
    finish(Op::create(builder, location, flag.buffer, flag.position.offset, nullptr, attributes...),
           arguments);
  }
  /// Runs `work` just after the next launch is appended.
  void afterNextLaunch(std::function<void()> work) { pending.push_back(std::move(work)); }
  /// Runs `work` now. The launches that it appends do not count for `afterNextLaunch`.
  void prepare(function_ref<void()> work);

  const Schedule &schedule;
  const ssmc::Target target;
  const bool fusedProducts; ///< See ssmc::CompileOptions.
  /// The launches that follow are skipped while this truth value is false. It may be null.
  Value condition;
  /// The transposed copies of each buffer so far, by their offset, sizes and strides in it.
  DenseMap<Value, std::map<Shape, Value, StoredOrder>> transposed;

private:
  Value newBuffer(Location location, Type element, Extent count);
  void finish(Operation *launch, ArrayRef<Operation *> arguments);

  OpBuilder builder;
  DenseMap<Value, Value> buffers;
  SmallVector<std::function<void()>, 0> pending;
};

/// Adds to a stage the ops that compute single elements of values.
class ElementBuilder {
public:
  /// Members of `group` are computed in the stage, and other roots are loaded.
  ElementBuilder(LaunchBuilder &launches, StageOp stage, const Group *group = nullptr)
      : launches(launches), stage(stage), group(group) {}

  Value at(Value value, AffineMap index);
  /// Yields an element to the template.
  void give(Value value, AffineMap index) { addStageOutput(stage, at(value, index)); }
  /// Takes an element from the template, as the stage's next argument.
  void take(Value value, AffineMap index);
  void take(Value member) { take(member, group->members.lookup(member).index); }
  void store(Value member);

private:
  Value build(Value value, AffineMap index);
  Value lookUp(GatherOp op, AffineMap index);

  LaunchBuilder &launches;
  StageOp stage;
  const Group *group;
  DenseMap<Read, Value> built;
};

} // namespace mlir::ssm
