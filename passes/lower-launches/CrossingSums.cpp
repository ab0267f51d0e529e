#include "passes/lower-launches/CrossingSums.h"

#include "dialect/launch/Stage.h"

#include "llvm/ADT/SetOperations.h"

namespace mlir::ssm {
namespace {

/// A launch of either reduction template.
struct Reducing {
  static std::optional<Reducing> of(Launch launch) {
    if (launch.getCondition())
      return std::nullopt;
    auto stages = llvm::to_vector(launch.arguments().getOps<StageOp>());
    if (auto rows = dyn_cast<ReduceRowsLaunch>(*launch))
      return Reducing{launch, true, rows.getElement(), rows.getShape(), stages};
    if (auto columns = dyn_cast<ReduceColumnsLaunch>(*launch))
      return Reducing{launch, false, columns.getElement(), columns.getShape(), stages};
    return std::nullopt;
  }

  /// The buffers of which it loads an element for each of its own.
  DenseSet<Value> streamed() const {
    DenseSet<Value> buffers;
    for (StageOp stage : ArrayRef(stages).drop_front())
      for (LoadOp load : stage.getOps<LoadOp>())
        if (countTouched(stage.getSizes(), load.getStrides()) == countOf(stage.getSizes()))
          buffers.insert(load.getBuffer());
    return buffers;
  }

  Launch launch;
  bool rows;
  Type element;
  Extents extents;
  SmallVector<StageOp> stages; ///< Finish, and then the phases.
};

/// Whether `across` can run on the tiles of `main`, and gains by it.
bool crosses(const Reducing &main, const Reducing &across) {
  // Beyond these, a tile outgrows L1 or the blocks' parts outgrow L2.
  constexpr int64_t longestRow = 4096, longestColumn = 1024;
  auto [c0, c1, c2] = main.extents;
  return main.rows != across.rows && main.element == across.element && across.stages.size() == 2 &&
         StageOp(across.stages[1]).getCombine() == Combine::Sum && across.extents.c0 == c1 &&
         across.extents.c1 == c0 && across.extents.c2 == c2 &&
         (main.rows ? (c1 * c2).hint() <= longestRow : c1.hint() <= longestColumn) &&
         llvm::set_intersects(main.streamed(), across.streamed());
}

/// The buffers that `op` uses, and whether it may write each.
DenseMap<Value, bool> buffersOf(Operation *op) {
  DenseMap<Value, bool> buffers;
  op->walk([&](Operation *user) {
    auto argument = dyn_cast<BufferArgument>(user);
    for (Value operand : user->getOperands())
      if (isa<MemRefType>(operand.getType()))
        buffers[operand] |= argument ? argument.getWritten() : isa<StoreOp, StepBufferOp>(user);
  });
  return buffers;
}

bool areIndependent(const DenseMap<Value, bool> &first, Operation *second) {
  return llvm::none_of(buffersOf(second), [&](auto use) {
    return first.contains(use.first) && (use.second || first.at(use.first));
  });
}

/// The joint launch takes the place of `later`.
void join(const Reducing &main, const Reducing &across, Operation *later) {
  OpBuilder builder(later);
  auto both = ReduceBothLaunch::create(builder, main.launch->getLoc(), Value(), 0, nullptr,
                                       main.element, main.rows, main.extents);
  Block &body = both.getArguments().emplaceBlock();
  StageOp(across.stages[0]).setRole("AcrossFinish");
  StageOp(across.stages[1]).setRole("Across");
  for (const Reducing *each : {&across, &main}) {
    for (StageOp stage : each->stages)
      stage->moveBefore(&body, body.end());
    each->launch->erase();
  }
}

} // namespace

void joinCrossingSums(func::FuncOp function) {
  constexpr size_t farthest = 8;
  auto launches = llvm::to_vector(function.getOps<Launch>());
  for (auto [place, launch] : llvm::enumerate(launches)) {
    std::optional<Reducing> first = launch ? Reducing::of(launch) : std::nullopt;
    if (!first)
      continue;
    DenseMap<Value, bool> buffers = buffersOf(launch);
    for (Launch &later : MutableArrayRef(launches).drop_front(place + 1).take_front(farthest)) {
      if (!later || !areIndependent(buffers, later))
        break;
      std::optional<Reducing> second = Reducing::of(later);
      bool leads = second && crosses(*second, *first);
      if (leads || (second && crosses(*first, *second))) {
        join(leads ? *second : *first, leads ? *first : *second, std::exchange(later, {}));
        break;
      }
    }
  }
}

} // namespace mlir::ssm
