// Gathers each launch that carries a state through time, such as a diagonal SSM, and its neighbours
// that treat each step independently, into one in_tiles launch. A buffer that only those launches
// use then shrinks to one tile.
//
// Backward is not tiled. The gradients of the weights sum over all steps, so its buffers would stay
// whole and only live longer.
//
// The same analysis of addresses then divides each loop's rows among the threads.

#include "passes/Passes.h"
#include "passes/tile/Cuts.h"
#include "passes/tile/LoopRows.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_TILE
#include "SsmPasses.h.inc"

namespace {

/// The top-level launch that `user` is, or is inside.
Launch launchOf(Operation *user) {
  return cast<Launch>(user->getParentOfType<func::FuncOp>().front().findAncestorOpInBlock(*user));
}

/// The buffers that some launches use, and whether they write them.
class Footprint {
public:
  void add(Launch launch) {
    for (const BufferUse &use : usesOf(launch))
      written[use.buffer] |= use.written;
  }
  bool mustKeepOrderWith(Launch launch) const {
    return llvm::any_of(usesOf(launch), [&](const BufferUse &use) {
      return written.contains(use.buffer) && (use.written || written.lookup(use.buffer));
    });
  }

private:
  DenseMap<Value, bool> written;
};

class TiledBlock {
public:
  TiledBlock(Launch ssm, TileShape shape) : ssm(ssm), shape(shape) {
    members.insert({ssm, {0, 2, 1}});
    for (size_t next = 0; next < members.size(); ++next)
      for (const BufferUse &use : usesOf(members.begin()[next].first))
        growThrough(use.buffer);
  }

  void build() {
    if (members.size() == 1)
      return;
    SmallVector<Launch> ordered = inOrder();
    SmallVector<Launch> later = launchesToDelay().value(); // NOLINT(*-unchecked-optional-access)
    OpBuilder builder(ssm.getContext());
    builder.setInsertionPointAfter(ordered.back());
    auto tiles = InTilesLaunch::create(builder, ssm.getLoc(), Value(), 0, nullptr, shape);
    Block &body = tiles.getArguments().emplaceBlock();
    for (Launch launch : llvm::reverse(later))
      launch->moveAfter(tiles);

    for (Launch launch : ordered)
      for (const BufferUse &use : usesOf(launch))
        if (auto alloc = use.buffer.getDefiningOp<AllocOp>(); alloc && isLocal(use)) {
          alloc->moveBefore(&body, body.end());
          alloc.setAt(shape.localBytes);
          shape.localBytes += bytesOf(alloc) / (shape.batch * shape.length);
        }
    tiles.setShape(shape);
    for (Launch launch : ordered) {
      launch.setCut(members.lookup(launch));
      launch->moveBefore(&body, body.end());
    }
  }

private:
  /// Adds the launches on the other side of `buffer`. A buffer with several readers that could
  /// join, such as a residual connection, ends the block.
  void growThrough(Value buffer) {
    SetVector<Launch> users, readers;
    for (Operation *user : buffer.getUsers()) {
      Launch launch = launchOf(user);
      users.insert(launch);
      bool couldJoin =
          launch == ssm || isa<InTilesLaunch>(launch) || !cutsOf(launch, shape).empty();
      if (couldJoin && !isa<StoreOp>(user))
        readers.insert(launch);
    }
    if (readers.size() == 1)
      for (Launch launch : users)
        if (!members.contains(launch) && flowsBetween(launch, buffer))
          join(launch);
  }

  /// Whether the buffer passes between `launch` and a member, rather than being read by both.
  bool flowsBetween(Launch launch, Value buffer) const {
    return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
      return isa<StoreOp>(user) && (launchOf(user) == launch || members.contains(launchOf(user)));
    });
  }

  void join(Launch launch) {
    for (Cut cut : cutsOf(launch, shape)) {
      members.insert({launch, cut});
      if (dependsOnlyWithinSteps(launch) && launchesToDelay())
        return;
      members.pop_back();
    }
  }

  bool dependsOnlyWithinSteps(Launch launch) const {
    for (const BufferUse &own : usesOf(launch))
      for (auto [member, cut] : members)
        for (const BufferUse &other : usesOf(member)) {
          if (member == launch || other.buffer != own.buffer || !(own.written || other.written))
            continue;
          std::optional<Pitch> pitch = own.pitch(members.lookup(launch), shape);
          if (!pitch || pitch != other.pitch(cut, shape))
            return false;
        }
    return true;
  }

  SmallVector<Launch> inOrder() const {
    auto ordered = llvm::to_vector(llvm::make_first_range(members));
    llvm::sort(ordered, [](Launch a, Launch b) { return a->isBeforeInBlock(b); });
    return ordered;
  }

  /// The launches that lie between members and must move to after the block. Null if a member must
  /// in turn run after one of those.
  std::optional<SmallVector<Launch>> launchesToDelay() const {
    SmallVector<Launch> ordered = inOrder(), waiting;
    Footprint ofMembers, ofWaiting;
    for (Operation *op = ordered.front(); op != ordered.back()->getNextNode();
         op = op->getNextNode()) {
      auto launch = dyn_cast<Launch>(op);
      if (!launch)
        continue;
      bool waits = ofWaiting.mustKeepOrderWith(launch);
      if (members.contains(launch)) {
        if (waits)
          return std::nullopt;
        ofMembers.add(launch);
      } else if (waits || ofMembers.mustKeepOrderWith(launch)) {
        waiting.push_back(launch);
        ofWaiting.add(launch);
      }
    }
    return waiting;
  }

  /// Whether `use` is the first store to a buffer that can shrink to one tile. Only members may use
  /// such a buffer, and it must be laid out one step after another.
  bool isLocal(const BufferUse &use) const {
    Extent steps = shape.batch * shape.length, each = countOf(use.buffer) / steps;
    Pitch dense{shape.batch == 1 ? Extent(0) : each * shape.length, each};
    return use.written && !use.buffer.getDefiningOp<AllocOp>().getAt() &&
           isMultipleOf(countOf(use.buffer), steps) &&
           llvm::all_of(use.buffer.getUsers(), [&](Operation *user) {
             Launch launch = launchOf(user);
             return members.contains(launch) &&
                    llvm::all_of(usesOf(launch), [&](const BufferUse &other) {
                      return other.buffer != use.buffer ||
                             other.pitch(members.lookup(launch), shape) == dense;
                    });
           });
  }

  Launch ssm;
  TileShape shape;
  llvm::MapVector<Launch, Cut> members;
};

struct Tile : impl::TileBase<Tile> {
  LogicalResult run(ModuleOp module) override {
    if (auto function = module.lookupSymbol<func::FuncOp>("forward"))
      for (CarriesState op : llvm::to_vector(function.getOps<CarriesState>()))
        if (auto launch = cast<Launch>(*op); op.sequences() && !launch.getCondition())
          TiledBlock(launch, *op.sequences()).build();
    for (auto function : module.getOps<func::FuncOp>())
      llvm::for_each(llvm::to_vector(function.getOps<LoopLaunch>()), divideByRows);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
