// Lowers a loop to one launch that holds the launches of its outlined body.

#include "dialect/launch/Transposes.h"
#include "dialect/ops/loop/Loop.h"

namespace mlir::ssm {

FusionRules LoopOp::fusionRules() { return FusionRules::unfused(getNumOperands()); }

void LoopOp::lower(LaunchBuilder &launches, const Group &) {
  OpSite site = launches.site(getLoc());
  OpBuilder detached(getContext());
  SmallVector<Operation *> arguments;
  // The memory of `slice` at each step: slice `first` of `stack` at the first, and so on.
  auto addBuffer = [&](Value stack, Value slice, Extent first, int64_t direction) {
    Memory memory = launches.memoryOf(stack, ownIndex(stack));
    Extent size = countOf(slice);
    arguments.push_back(StepBufferOp::create(detached, getLoc(), bufferType(size, elementOf(slice)),
                                             memory.buffer, memory.position.offset + first * size,
                                             direction * size));
  };
  int64_t direction = getReverse() ? -1 : 1;
  Extent start = getReverse() ? length() : Extent(0), firstStep = start - getReverse();

  for (auto [initial, history] : llvm::zip(getInitial(), getResults())) {
    StageOp copy = createStage(getLoc(), "Body", shapeOf(initial));
    appendStore(copy, getLoc(),
                appendLoad(copy, getLoc(), launches.memoryOf(initial, ownIndex(initial))),
                launches.memoryOf(history, indexWithout(history, 0, start)));
    launchMap(launches, copy, allAxes(rankOf(initial)));
    addBuffer(history, initial, start, direction);
  }
  for (auto [sequence, slice] : llvm::zip_equal(getSequences(), sliced()))
    addBuffer(sequence, slice, firstStep, direction);
  for (Value invariant : getInvariants())
    addBuffer(invariant, invariant, 0, 0);
  for (auto [place, result, value] : llvm::enumerate(getResults(), yielded()))
    addBuffer(result, value, place < carries() ? start + direction : firstStep, direction);

  // The body's own buffers are allocated outside, so that plan keeps them for the whole loop.
  auto body = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(*this, getOutlinedAttr());
  IRMapping mapping;
  for (auto [argument, buffer] : llvm::zip_equal(body.getArguments(), arguments))
    mapping.map(argument, buffer->getResult(0));
  for (Operation &op : body.front().without_terminator())
    if (isa<AllocOp>(op))
      site.builder->clone(op, mapping);
    else
      arguments.push_back(op.clone(mapping));
  launches.launch<LoopLaunch>(getLoc(), arguments, length());
}

} // namespace mlir::ssm
