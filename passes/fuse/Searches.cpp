#include "passes/fuse/Searches.h"

#include "passes/Passes.h"
#include "passes/Simplify.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::ssm {
namespace {

/// A GPU thread keeps this many leaders in registers.
constexpr size_t mostResults = 4;

std::optional<Score> scoreOf(ArgmaxOp op) {
  return Score::of(op.getSource(), int64_t(op.getAxis()));
}

/// Whether `op` could be moved next to the other results of `search`, and has been.
bool joins(Search &search, ArgmaxOp op, const Score &score) {
  ArgmaxOp first = search.results[0];
  if (search.results.size() == mostResults || score.axes != search.score.axes ||
      score.axis != search.score.axis || op.getType() != first.getType() ||
      failed(hoist(op.getSource(), first)))
    return false;
  op->moveAfter(search.results.back());
  search.results.push_back(op);
  return true;
}

} // namespace

SmallVector<Value> Search::operands() const {
  SmallVector<Value> values(score.product->getOperands());
  for (ArgmaxOp result : results)
    values.push_back(result.getSource());
  return values;
}

Searches::Searches(func::FuncOp function, bool join) {
  llvm::MapVector<ContractOp, SmallVector<std::pair<ArgmaxOp, Score>, 1>> byProduct;
  SmallVector<ArgmaxOp> others;
  for (ArgmaxOp op : function.getOps<ArgmaxOp>()) {
    if (std::optional<Score> score = join ? scoreOf(op) : std::nullopt)
      byProduct[score->product].emplace_back(op, *score);
    else
      others.push_back(op);
  }
  SmallVector<Search, 0> found;
  for (auto &[product, scores] : byProduct) {
    SetVector<Operation *> ops;
    for (const Score &score : llvm::make_second_range(scores))
      ops.insert_range(score.ops);
    auto own = llvm::to_vector(llvm::make_first_range(scores));
    if (!isEnclosed(product, ops, [&](Operation *user) { return llvm::is_contained(own, user); })) {
      others.append(own);
      continue;
    }
    size_t start = found.size();
    for (auto &[op, score] : scores)
      if (found.size() == start || !joins(found.back(), op, score))
        found.push_back({{op}, score});
  }
  for (Search &search : found)
    add(std::move(search));
  for (ArgmaxOp op : others)
    op.expand();
  if (!found.empty())
    eraseUnused(function);
}

void Searches::add(Search search) {
  ArgmaxOp first = search.results[0];
  OpBuilder builder(first);
  IRMapping own;
  for (ArgmaxOp result : search.results) {
    Score score = scoreOf(result).value(); // NOLINT(bugprone-unchecked-optional-access)
    for (Operation *op : score.ops)
      if (!own.contains(op))
        inner.insert(builder.clone(*op, own));
    result.getSourceMutable().assign(own.lookup(Value(result.getSource())));
  }
  search.score.product = cast<ContractOp>(own.lookup(search.score.product.getOperation()));
  emitRemark(first.getLoc()) << raisedRemark << "search of "
                             << shapeOf(first.getSource())[first.getAxis()] << " codes for "
                             << countOf(first) << " queries, with no matrix of scores";
  searches.try_emplace(first, std::move(search));
}

const Search *Searches::of(Operation *op) const {
  auto found = searches.find(op);
  return found == searches.end() ? nullptr : &found->second;
}

} // namespace mlir::ssm
