// Finds the argmax ops over scores of one product that can share a search kernel, which stores
// neither the product nor the scores.

#include "dialect/ops/search/Choice.h"
#include "dialect/ops/search/Score.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::ssm {
namespace {

/// A GPU thread keeps the best candidate of each result in registers.
constexpr size_t maxResults = 4;

struct Search {
  SmallVector<ArgmaxOp, 2> results;
  Score score; ///< This is the score of the first. The others differ only in their pointwise ops.
};

std::optional<Score> scoreOf(ArgmaxOp op) { return Score::of(op.getSource(), op.getAxis()); }

/// Adds `op` to `search` and moves it next to the other results, if both are possible.
bool tryToAdd(Search &search, ArgmaxOp op, const Score &score) {
  ArgmaxOp first = search.results[0];
  if (search.results.size() == maxResults || score.axes != search.score.axes ||
      score.axis != search.score.axis || op.getType() != first.getType() ||
      failed(hoist(op.getSource(), first)))
    return false;
  op->moveAfter(search.results.back());
  search.results.push_back(op);
  return true;
}

/// Gives the search its own copy of the ops that compute its scores.
Cluster isolate(const Search &search) {
  ArgmaxOp first = search.results[0];
  OpBuilder builder(first);
  IRMapping copies;
  Cluster cluster;
  for (ArgmaxOp result : search.results) {
    Score score = scoreOf(result).value(); // NOLINT(bugprone-unchecked-optional-access)
    for (Operation *op : score.ops)
      if (!copies.contains(op))
        cluster.producers.push_back(builder.clone(*op, copies));
    result.getSourceMutable().assign(copies.lookup(Value(result.getSource())));
    cluster.results.push_back(result);
  }
  cluster.base = copies.lookup(ContractOp(search.score.product).getOperation());
  emitRemark(first.getLoc()) << raisedRemark << "search of "
                             << shapeOf(first.getSource())[first.getAxis()].hint() << " codes for "
                             << countOf(first).hint() << " queries, with no matrix of scores";
  return cluster;
}

} // namespace

std::vector<Cluster> ArgmaxOp::formClusters(Block &body, ssmc::Target target, bool fuse) {
  fuse &= !target.needsPlainKernels() && maySearch(body);
  llvm::MapVector<ContractOp, SmallVector<std::pair<ArgmaxOp, Score>, 1>> byProduct;
  SmallVector<ArgmaxOp> others;
  for (ArgmaxOp op : body.getOps<ArgmaxOp>()) {
    if (std::optional<Score> score = fuse ? scoreOf(op) : std::nullopt)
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
      if (found.size() == start || !tryToAdd(found.back(), op, score))
        found.push_back({{op}, score});
  }
  std::vector<Cluster> clusters;
  llvm::transform(found, std::back_inserter(clusters), isolate);
  for (ArgmaxOp op : others)
    op.expand();
  return clusters;
}

} // namespace mlir::ssm
