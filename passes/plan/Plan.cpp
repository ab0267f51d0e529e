// Gives each buffer a byte offset, and keeps the launches in their order. Saved values lie end to
// end on the tape. Every other buffer takes the lowest gap in the scratch arena that fits it at its
// first launch, and frees it after its last.

#include "passes/Passes.h"

#include <map>

namespace mlir::ssm {

#define GEN_PASS_DEF_PLAN
#include "SsmPasses.h.inc"

namespace {

constexpr int64_t alignment = 256;

int64_t paddedBytes(Value buffer) { return int64_t(llvm::alignTo(bytesOf(buffer), alignment)); }

/// A first-fit allocator. It lists gaps, because a long backward has thousands of live buffers.
class Arena {
public:
  int64_t take(int64_t bytes) {
    auto gap = llvm::find_if(gaps, [&](auto each) {
      return each.second == INT64_MAX || each.second - each.first >= bytes;
    });
    auto [start, end] = *gap;
    gaps.erase(gap);
    if (start + bytes < end)
      gaps[start + bytes] = end;
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    int64_t end = start + bytes;
    if (auto next = gaps.extract(end))
      end = next.mapped();
    if (auto after = gaps.lower_bound(start);
        after != gaps.begin() && std::prev(after)->second == start)
      start = std::prev(after)->first;
    gaps[start] = end;
  }

private:
  std::map<int64_t, int64_t> gaps{{0, INT64_MAX}}; ///< Maps the start of each gap to its end.
};

SetVector<Value> scratchBuffers(Launch launch) {
  SetVector<Value> buffers;
  launch.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (operand.getDefiningOp<AllocOp>() && operand.getParentBlock() == launch->getBlock())
        buffers.insert(operand);
  });
  return buffers;
}

/// A map reads all of an element's operands before it stores any result. So a result can take an
/// operand's memory, if every access to either reaches the same bytes at the same point.
bool mayOverwrite(Launch launch, Value operand, Value result) {
  if (!isa<MapLaunch>(launch) || countOf(operand) != countOf(result) ||
      bytesOf(operand) != bytesOf(result))
    return false;
  SmallVector<Access> accesses;
  launch.walk([&](Access access) {
    if (llvm::is_contained(access->getOperands(), operand) ||
        llvm::is_contained(access->getOperands(), result))
      accesses.push_back(access);
  });
  return llvm::all_of(accesses, [&](Access access) {
    return !isa<LookupOp>(access) && access.getStrides() == accesses[0].getStrides() &&
           access.getOffset() == accesses[0].getOffset();
  });
}

void planScratch(func::FuncOp function) {
  DenseMap<Value, Operation *> lastUse;
  for (Launch launch : function.getOps<Launch>())
    for (Value buffer : scratchBuffers(launch))
      lastUse[buffer] = launch;
  for (AllocOp alloc : llvm::make_early_inc_range(function.getOps<AllocOp>()))
    if (alloc.use_empty())
      alloc.erase();

  Arena arena;
  DenseMap<Value, int64_t> places;
  for (Launch launch : function.getOps<Launch>()) {
    SetVector<Value> buffers = scratchBuffers(launch);
    auto lastRead = llvm::filter_to_vector(buffers, [&](Value buffer) {
      return places.contains(buffer) && lastUse[buffer] == launch;
    });
    for (Value buffer : buffers) {
      if (places.contains(buffer))
        continue;
      auto *donor =
          llvm::find_if(lastRead, [&](Value old) { return mayOverwrite(launch, old, buffer); });
      int64_t place = donor == lastRead.end() ? arena.take(paddedBytes(buffer)) : places[*donor];
      if (donor != lastRead.end()) {
        lastUse[*donor] = nullptr; // Its memory is released with the new buffer.
        lastRead.erase(donor);
      }
      places[buffer] = place;
      buffer.getDefiningOp<AllocOp>().setAt(place);
    }
    for (Value buffer : buffers)
      if (lastUse[buffer] == launch)
        arena.release(places[buffer], paddedBytes(buffer));
  }
}

LogicalResult planTape(ModuleOp module) {
  DenseMap<uint64_t, TapeOp> slots;
  int64_t end = 0;
  for (auto function : module.getOps<func::FuncOp>())
    for (TapeOp tape : function.getOps<TapeOp>()) {
      auto [slot, fresh] = slots.try_emplace(tape.getSlot(), tape);
      if (slot->second.getType() != tape.getType())
        return tape.emitOpError("has another type than the earlier use of its slot");
      if (fresh)
        tape.setAt(std::exchange(end, end + paddedBytes(tape)));
      tape.setAtAttr(slot->second.getAtAttr());
    }
  return success();
}

struct Plan : impl::PlanBase<Plan> {
  LogicalResult run(ModuleOp module) override {
    for (auto function : module.getOps<func::FuncOp>())
      planScratch(function);
    return planTape(module);
  }
};

} // namespace
} // namespace mlir::ssm
