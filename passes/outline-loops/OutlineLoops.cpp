// Copies the body of each loop into a function of its own, which the fuser then treats like any
// other. Lower-launches puts that function's launches back inside the loop's.

#include "dialect/ops/loop/Loop.h"
#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_OUTLINELOOPS
#include "SsmPasses.h.inc"

namespace {

/// Lays an invariant out, once and before the loop, as its product reads it fastest: with the axes
/// that only it has innermost.
void packForProduct(LoopOp loop, BlockArgument weights) {
  for (OpOperand &use : weights.getUses()) {
    auto product = dyn_cast<ContractOp>(use.getOwner());
    if (!product)
      continue;
    ArrayRef<int64_t> own = product.labelsOf(use.getOperandNumber()),
                      other = product.labelsOf(1 - use.getOperandNumber());
    auto depth = [&](int64_t axis) {
      return std::pair(!llvm::is_contained(other, own[axis]), own[axis]);
    };
    Axes order = allAxes(rankOf(weights));
    llvm::sort(order, [&](int64_t a, int64_t b) { return depth(a) < depth(b); });

    OpBuilder builder(loop);
    OpSite site(builder, product.getLoc());
    Term packed = site(loop.getOperand(weights.getArgNumber())).permute(order);
    loop.setOperand(weights.getArgNumber(), packed);
    builder.setInsertionPointToStart(loop.getBody());
    auto uses = llvm::to_vector(llvm::make_pointer_range(weights.getUses()));
    weights.setType(packed.getType());
    Term restored = site(weights).permute(positionsOf(order, allAxes(rankOf(weights))));
    for (OpOperand *each : uses)
      each->set(restored);
    return;
  }
}

void outline(LoopOp loop, SymbolTable &symbols) {
  for (Value weights : loop.fixed())
    packForProduct(loop, cast<BlockArgument>(weights));
  simplify(loop);

  // A function is lowered before those that follow it, which are the ones that use it.
  OpBuilder builder(loop.getContext());
  func::FuncOp function = createFunction(builder, loop.getLoc(), "step");
  symbols.insert(function, Block::iterator(loop->getParentOfType<func::FuncOp>()));
  function.setPrivate();
  loop.setOutlined(function.getName());

  builder.setInsertionPoint(function.front().getTerminator());
  OpSite site(builder, loop.getLoc());
  auto portOf = [](Role role, size_t number, Value value) {
    return Port::dense(role, std::to_string(number), shapeOf(value));
  };
  SmallVector<Term> arguments;
  for (auto [number, x] : llvm::enumerate(loop.getBody()->getArguments()))
    arguments.push_back(site(addArgument(function, x.getType(), portOf(Role::Input, number, x))));
  IRMapping copies = copyStep(site, loop, arguments, {}, {});
  for (auto [number, value] : llvm::enumerate(loop.yielded()))
    addResult(function, copies.lookup(value), portOf(Role::Output, number, value));

  for (LoopOp inner : llvm::to_vector(function.getOps<LoopOp>()))
    outline(inner, symbols);
}

struct OutlineLoops : impl::OutlineLoopsBase<OutlineLoops> {
  LogicalResult run(ModuleOp module) override {
    SymbolTable symbols(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
      for (LoopOp loop : llvm::to_vector(function.getOps<LoopOp>()))
        outline(loop, symbols);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
