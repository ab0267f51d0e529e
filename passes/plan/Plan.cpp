// Gives each buffer a byte offset, and keeps the launches in their order. Saved values lie end to
// end on the tape. Every other buffer takes the lowest gap in the scratch arena that fits it at its
// first launch, and frees it after its last.

#include "passes/Passes.h"
#include "passes/stream/Preparing.h"

#include <map>

namespace mlir::ssm {

#define GEN_PASS_DEF_PLAN
#include "SsmPasses.h.inc"

namespace {

constexpr int64_t alignment = 256;

Extent paddedBytes(Value buffer) { return roundUp(bytesOf(buffer), alignment); }

/// A first-fit allocator. It fits the blocks at the sizes' hints. At other sizes they keep that
/// order, and each starts at the highest end of the blocks that were its neighbours below.
class Arena {
public:
  using Block = size_t;

  Block take(Extent bytes) {
    // It searches the gaps, because a long backward has thousands of live blocks.
    auto gap = llvm::find_if(gaps, [&](auto each) {
      return each.second == INT64_MAX || each.second - each.first >= bytes.hint();
    });
    auto [start, end] = *gap;
    gaps.erase(gap);
    if (start + bytes.hint() < end)
      gaps[start + bytes.hint()] = end;

    Block block = blocks.size();
    blocks.push_back({start, bytes, {}});
    auto own = live.emplace(start, block).first;
    if (own != live.begin())
      blocks[block].below.push_back(std::prev(own)->second);
    if (std::next(own) != live.end())
      blocks[std::next(own)->second].below.push_back(block);
    return block;
  }

  void release(Block block) {
    int64_t start = blocks[block].start, end = start + blocks[block].bytes.hint();
    live.erase(start);
    if (auto next = gaps.extract(end))
      end = next.mapped();
    if (auto after = gaps.lower_bound(start);
        after != gaps.begin() && std::prev(after)->second == start)
      start = std::prev(after)->first;
    gaps[start] = end;
  }

  /// Where each block starts.
  Shape offsets() const {
    auto order = llvm::to_vector(llvm::seq(blocks.size()));
    llvm::stable_sort(order, [&](Block a, Block b) { return blocks[a].start < blocks[b].start; });
    Shape offsets(blocks.size());
    for (Block block : order)
      for (Block below : blocks[block].below)
        offsets[block] = larger(offsets[block], offsets[below] + blocks[below].bytes);
    return offsets;
  }

private:
  struct Placed {
    int64_t start;
    Extent bytes;
    SmallVector<Block, 2> below;
  };

  std::vector<Placed> blocks;
  std::map<int64_t, Block> live;                   ///< By their starts.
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
  SetVector<Value> prepared = hoistPreparingLaunches(function);
  DenseMap<Value, Operation *> lastUse;
  for (Launch launch : function.getOps<Launch>())
    for (Value buffer : scratchBuffers(launch))
      lastUse[buffer] = launch;
  for (AllocOp alloc : llvm::make_early_inc_range(function.getOps<AllocOp>()))
    if (alloc.use_empty())
      alloc.erase();

  Arena arena;
  llvm::MapVector<Value, Arena::Block> places;
  // These come first, so that their offsets are the same at all sizes, and are never released.
  for (Value buffer : prepared) {
    places[buffer] = arena.take(paddedBytes(buffer));
    lastUse[buffer] = nullptr;
  }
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
      Arena::Block place =
          donor == lastRead.end() ? arena.take(paddedBytes(buffer)) : places[*donor];
      if (donor != lastRead.end()) {
        lastUse[*donor] = nullptr; // Its memory is released with the new buffer.
        lastRead.erase(donor);
      }
      places[buffer] = place;
    }
    for (Value buffer : buffers)
      if (lastUse[buffer] == launch)
        arena.release(places[buffer]);
  }
  Shape offsets = arena.offsets();
  for (auto [buffer, block] : places)
    buffer.getDefiningOp<AllocOp>().setAt(offsets[block]);
}

LogicalResult planTape(ModuleOp module) {
  DenseMap<uint64_t, TapeOp> slots;
  Extent end = 0;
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
