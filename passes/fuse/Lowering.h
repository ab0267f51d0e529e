// Builds kernels and their stages from groups, in the function that replaces the one on values.
#pragma once

#include "passes/Passes.h"
#include "passes/fuse/Layout.h"
#include "passes/fuse/Stage.h"

#include <map>

namespace mlir::ssm {

/// Elements in memory, as a function of some index space.
struct Memory {
  Value buffer;
  Strided position;
};

class Lowering {
public:
  Lowering(func::FuncOp function, const Nodes &nodes, const Layout &layout,
           const FuseOptions &options)
      : nodes(nodes), target(options.target), plainKernels(options.plainKernels),
        fusedProducts(options.fusedProducts), layout(layout),
        builder(function.front().getTerminator()) {}

  /// Says which buffer `owner` has. Any other gets a new one when it is first asked for.
  void bind(Value owner, Value buffer) { buffers[owner] = buffer; }
  /// The memory of a node, or of a view of one, at `index`.
  Memory memoryOf(Value value, AffineMap index);
  /// New memory for the `order`ed axes of `sizes`. It does not move along the others.
  Memory allocate(Location location, Type element, ArrayRef<int64_t> sizes,
                  ArrayRef<int64_t> order);

  /// A stage that belongs to no kernel yet.
  StageOp stage(Location location, StringRef role, ArrayRef<int64_t> sizes);
  /// A stage that yields the elements of `operand`.
  StageOp operandStage(StringRef role, Value operand);
  /// A stage that takes the anchor's results and runs the rest of the group.
  StageOp epilogue(const Group &group);

  /// Plain arguments of a template, which belong to no kernel yet.
  ParamOp aggregate(StringRef type, ArrayRef<int64_t> ints);
  ParamOp aggregate(StringRef type, const Memory &start, ArrayRef<int64_t> ints, bool written);
  ParamOp pointerTo(Value value, bool written) {
    return aggregate("", memoryOf(value, ownIndex(value)), {}, written);
  }
  ParamOp real(double number);

  /// Appends a kernel with these arguments, and then any that were put off until `afterwards`.
  void launch(Location location, StringRef algorithm, ArrayRef<std::string> parameters,
              ArrayRef<Operation *> arguments);
  void afterwards(std::function<void()> work) { pending.push_back(std::move(work)); }
  /// Runs launches that prepare for the kernel being built, and do not count as it.
  void before(function_ref<void()> work);

  const Nodes &nodes;
  const ssmc::Target target;
  const bool plainKernels, fusedProducts; ///< As in ssmc::CompileOptions.
  /// The gate of the launches that follow, if they have one.
  Value condition;
  /// The transposed copies made so far, by buffer and then by what was copied and how.
  DenseMap<Value, std::map<Shape, Value>> transposed;

private:
  Value newBuffer(Location location, Type element, int64_t count);

  const Layout &layout;
  OpBuilder builder;
  DenseMap<Value, Value> buffers;
  SmallVector<std::function<void()>, 0> pending;
};

/// Writes into a stage the ops that give single elements of values.
class ElementBuilder {
public:
  /// Members of `group` are computed where they are needed; other nodes are loaded.
  ElementBuilder(Lowering &lowering, StageOp stage, const Group *group = nullptr)
      : lowering(lowering), stage(stage), group(group) {}

  Value at(Value value, AffineMap index);
  /// Makes a member the next value that the stage takes from its template.
  void take(Value member);
  void take(Value value, AffineMap index);
  void store(Value member);

private:
  Value build(Value value, AffineMap index);
  Value lookUp(GatherOp op, AffineMap index);

  Lowering &lowering;
  StageOp stage;
  const Group *group;
  DenseMap<Read, Value> built;
};

} // namespace mlir::ssm
