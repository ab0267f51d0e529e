// The mLSTM on a stream.

#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

constexpr int64_t timeAxis = 2;

SmallVector<Term> runBlock(MlstmOp op, StreamBlock &block) {
  SmallVector<Term> x = block.operands;
  // Before the start, the input gate is shut and nothing is forgotten. An infinity would meet
  // itself in the stabiliser.
  x[3] = block.orBeforeStart(x[3], timeAxis, -1e30);
  auto state = MutableArrayRef(x).take_back(3);
  for (Term &part : state)
    part = block.carried(part);
  Operation *own = block.site.builder->clone(*op);
  own->setOperands(llvm::to_vector_of<Value>(x));
  own->getResult(0).setType(x[2].getType());
  SmallVector<Term> results(block.site(own->getResults()));
  for (auto [before, after] : llvm::zip_equal(state, llvm::drop_begin(results)))
    block.keep(before, after);
  return results;
}

std::optional<BlockRule> mlstmRule(MlstmOp op, const TimeQuery &query) {
  if (query.result != 0 || query.axis != timeAxis)
    return std::nullopt;
  Reach steps{.axis = timeAxis, .zeros = true};
  return BlockRule{{steps, steps, steps, {timeAxis}, steps, {}, {}, {}},
                   [=](StreamBlock &block) { return runBlock(op, block); },
                   Evidence::Recurrence,
                   /*carries=*/true};
}

} // namespace

void streamMlstm(MLIRContext &context) { WithBlockRule<MlstmOp, mlstmRule>::attach(context); }

} // namespace mlir::ssm
