// Gathers each diagonal SSM, and the launches around it that treat every step alone, into one
// launch of in_tiles. Buffers that nothing else uses then hold only a tile.
//
// Backward is left alone. The weights' gradients sum over all steps, so each of its buffers would
// stay whole, and live for longer.

#include "passes/Contracts.h"
#include "passes/Passes.h"
#include "passes/tile/Cuts.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_TILE
#include "SsmPasses.h.inc"

namespace {

KernelOp launchOf(Operation *user) {
  KernelOp outermost;
  while (auto kernel = user->getParentOfType<KernelOp>())
    user = outermost = kernel;
  return outermost;
}

/// The buffers that some launches use, and whether they write them.
class Footprint {
public:
  void add(KernelOp kernel) {
    for (const Use &use : usesOf(kernel))
      written[use.buffer] |= use.written;
  }
  bool mustKeepOrderWith(KernelOp kernel) const {
    return llvm::any_of(usesOf(kernel), [&](const Use &use) {
      return written.contains(use.buffer) && (use.written || written.lookup(use.buffer));
    });
  }

private:
  DenseMap<Value, bool> written;
};

class TiledBlock {
public:
  explicit TiledBlock(KernelOp ssm)
      : ssm(ssm), shape((*ssm.getOps<ParamOp>().begin()).getInts()), sequences{shape[0], shape[2]} {
    members.insert({ssm, {0, 2, 1}});
    for (size_t next = 0; next < members.size(); ++next)
      for (const Use &use : usesOf(members.begin()[next].first))
        follow(use.buffer);
  }

  void build() {
    if (members.size() == 1)
      return;
    SmallVector<KernelOp> ordered = inOrder();
    SmallVector<KernelOp> later = waitingLaunches().value(); // NOLINT(*-unchecked-optional-access)
    OpBuilder builder(ssm.getContext());
    builder.setInsertionPointAfter(ordered.back());
    auto tiles = KernelOp::create(builder, ssm.getLoc(), "in_tiles", builder.getArrayAttr({}),
                                  DenseI64ArrayAttr());
    Block &body = tiles.getArguments().emplaceBlock();
    for (KernelOp kernel : llvm::reverse(later))
      kernel->moveAfter(tiles);

    int64_t localBytes = 0;
    for (KernelOp kernel : ordered)
      for (const Use &use : usesOf(kernel))
        if (auto alloc = use.buffer.getDefiningOp<AllocOp>(); alloc && isLocal(use)) {
          alloc->moveBefore(&body, body.end());
          alloc.setAt(localBytes);
          localBytes += bytesOf(alloc) / (sequences.batch * sequences.length);
        }
    builder.setInsertionPointToStart(&body);
    ParamOp::create(builder, ssm.getLoc(), "ssmc::TileShape",
                    {sequences.batch, sequences.length, shape[1], localBytes}, Value(), 0, false,
                    FloatAttr());
    for (KernelOp kernel : ordered) {
      auto [batch, time, perStep] = members.lookup(kernel);
      kernel.setCut(ArrayRef{batch, time, perStep});
      kernel->moveBefore(&body, body.end());
    }
  }

private:
  /// A buffer with several readers that could join, as a residual has, is where blocks part.
  void follow(Value buffer) {
    SetVector<KernelOp> users, readers;
    for (Operation *user : buffer.getUsers()) {
      KernelOp kernel = launchOf(user);
      users.insert(kernel);
      bool couldJoin = kernel == ssm || kernel.getAlgorithm() == "in_tiles" ||
                       !cutsOf(kernel, sequences).empty();
      if (couldJoin && !isa<StoreOp>(user))
        readers.insert(kernel);
    }
    if (readers.size() == 1)
      for (KernelOp kernel : users)
        if (!members.contains(kernel) && exchanges(kernel, buffer))
          join(kernel);
  }

  /// Whether the buffer passes between `kernel` and a member, rather than being read by both.
  bool exchanges(KernelOp kernel, Value buffer) const {
    return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
      return isa<StoreOp>(user) && (launchOf(user) == kernel || members.contains(launchOf(user)));
    });
  }

  void join(KernelOp kernel) {
    for (Cut cut : cutsOf(kernel, sequences)) {
      members.insert({kernel, cut});
      if (meetsOthersWithinSteps(kernel) && waitingLaunches())
        return;
      members.pop_back();
    }
  }

  bool meetsOthersWithinSteps(KernelOp kernel) const {
    for (const Use &own : usesOf(kernel))
      for (auto [member, cut] : members)
        for (const Use &other : usesOf(member)) {
          if (member == kernel || other.buffer != own.buffer || !(own.written || other.written))
            continue;
          std::optional<Pitch> pitch = own.pitch(members.lookup(kernel), sequences);
          if (!pitch || pitch != other.pitch(cut, sequences))
            return false;
        }
    return true;
  }

  SmallVector<KernelOp> inOrder() const {
    auto ordered = llvm::to_vector(llvm::make_first_range(members));
    llvm::sort(ordered, [](KernelOp a, KernelOp b) { return a->isBeforeInBlock(b); });
    return ordered;
  }

  /// The other launches among the members that must follow them. Null if a member must in turn
  /// follow one of those.
  std::optional<SmallVector<KernelOp>> waitingLaunches() const {
    SmallVector<KernelOp> ordered = inOrder(), waiting;
    Footprint ofMembers, ofWaiting;
    for (Operation *op = ordered.front(); op != ordered.back()->getNextNode();
         op = op->getNextNode()) {
      auto kernel = dyn_cast<KernelOp>(op);
      if (!kernel)
        continue;
      bool waits = ofWaiting.mustKeepOrderWith(kernel);
      if (members.contains(kernel)) {
        if (waits)
          return std::nullopt;
        ofMembers.add(kernel);
      } else if (waits || ofMembers.mustKeepOrderWith(kernel)) {
        waiting.push_back(kernel);
        ofWaiting.add(kernel);
      }
    }
    return waiting;
  }

  /// Whether this is the first store to a buffer that lies step after step, and passes only between
  /// members.
  bool isLocal(const Use &use) const {
    int64_t steps = sequences.batch * sequences.length, each = countOf(use.buffer) / steps;
    Pitch dense{sequences.batch == 1 ? 0 : each * sequences.length, each};
    return use.written && !use.buffer.getDefiningOp<AllocOp>().getAt() &&
           countOf(use.buffer) % steps == 0 &&
           llvm::all_of(use.buffer.getUsers(), [&](Operation *user) {
             KernelOp launch = launchOf(user);
             return members.contains(launch) && llvm::all_of(usesOf(launch), [&](const Use &other) {
                      return other.buffer != use.buffer ||
                             other.pitch(members.lookup(launch), sequences) == dense;
                    });
           });
  }

  KernelOp ssm;
  ArrayRef<int64_t> shape;
  Sequences sequences;
  llvm::MapVector<KernelOp, Cut> members;
};

struct Tile : impl::TileBase<Tile> {
  void runOnOperation() override {
    if (failed(verifyContract(getOperation(), Contract::Launches)))
      return signalPassFailure();
    if (auto function = getOperation().lookupSymbol<func::FuncOp>("forward"))
      for (KernelOp kernel : llvm::to_vector(function.getOps<KernelOp>()))
        if (kernel.getAlgorithm() == "diagonal_conv" && !kernel.getConditional() &&
            cast<StringAttr>(kernel.getParameters()[1]) == "false")
          TiledBlock(kernel).build();
  }
};

} // namespace
} // namespace mlir::ssm
