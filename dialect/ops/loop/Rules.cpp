// The verifier, the float64 meaning and the canonical form of a loop. Its derivative is in
// passes/differentiate/LoopGradients.cpp.

#include "dialect/core/Interpreter.h"
#include "dialect/ops/loop/Loop.h"
#include "dialect/stream/Rule.h"

namespace mlir::ssm {
namespace {

bool isStackOf(Value stack, Extent count, Value slice) {
  return elementOf(stack) == elementOf(slice) &&
         shapeOf(stack) == ArrayRef(replaced(shapeOf(slice), 0, 0, count));
}

SmallVector<Elements> runSteps(LoopOp loop, Operands operands, bool roundEveryOp) {
  SmallVector<Elements> arguments, results;
  for (auto [argument, first] : llvm::zip_equal(loop.getBody()->getArguments(), operands))
    arguments.emplace_back(first, first + countOf(argument));
  for (Value result : loop.getResults())
    results.emplace_back(countOf(result));
  auto store = [&](size_t result, int64_t slot, const Elements &slice) {
    llvm::copy(slice, results[result].begin() + slot * int64_t(slice.size()));
  };
  bool reverse = loop.getReverse();
  int64_t steps = loop.length();
  for (unsigned carry : llvm::seq(loop.carries()))
    store(carry, reverse ? steps : 0, arguments[carry]);
  for (int64_t done = 0; done < steps; ++done) {
    int64_t t = reverse ? steps - 1 - done : done;
    for (size_t i = loop.carries(); i < loop.carries() + loop.getSequences().size(); ++i)
      std::copy_n(operands[i] + t * arguments[i].size(), arguments[i].size(), arguments[i].begin());
    SmallVector<Elements> yielded = interpretBlock(*loop.getBody(), arguments, roundEveryOp);
    for (auto [i, slice] : llvm::enumerate(yielded)) {
      store(i, t + (i < loop.carries() && !reverse), slice);
      if (i < loop.carries())
        arguments[i] = std::move(slice);
    }
  }
  return results;
}

/// Drops the results that nothing reads, and the ops and operands that only they need.
LogicalResult dropUnused(LoopOp op, PatternRewriter &rewriter) {
  Block &body = *op.getBody();
  DenseSet<Value> live =
      valuesBehind(op, [&](unsigned place) { return !op.getResult(place).use_empty(); }, inputsOf);
  llvm::BitVector unreadArguments(body.getNumArguments()), unreadResults(op.getNumResults());
  for (BlockArgument argument : body.getArguments())
    unreadArguments[argument.getArgNumber()] = !live.contains(argument);
  for (OpResult result : op.getResults())
    unreadResults[result.getResultNumber()] = result.use_empty();
  for (unsigned carry : llvm::seq(op.carries()))
    unreadResults[carry] = bool(unreadArguments[carry]);
  if (unreadArguments.none() && unreadResults.none())
    return rewriter.notifyMatchFailure(op, "everything is used");

  auto read = [&](OperandRange operands) {
    SmallVector<Value> kept;
    for (OpOperand &operand : MutableArrayRef(operands.getBase(), operands.size()))
      if (!unreadArguments[operand.getOperandNumber()])
        kept.push_back(operand.get());
    return kept;
  };
  SmallVector<Value> old;
  for (unsigned index : llvm::seq(op.getNumResults()))
    if (!unreadResults[index])
      old.push_back(op.getResult(index));
  auto lean = LoopOp::create(rewriter, op.getLoc(), ValueRange(old).getTypes(),
                             read(op.getInitial()), read(op.getSequences()),
                             read(op.getInvariants()), op.getSteps(), op.getReverse(), nullptr);
  rewriter.inlineRegionBefore(op.getStep(), lean.getStep(), lean.getStep().end());
  rewriter.modifyOpInPlace(&body.back(), [&] { body.back().eraseOperands(unreadResults); });
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(body)))
    if (!isa<NextOp>(step) && step.use_empty())
      rewriter.eraseOp(&step);
  body.eraseArguments(unreadArguments);
  rewriter.replaceAllUsesWith(old, lean.getResults());
  rewriter.eraseOp(op);
  return success();
}

/// How many steps must run to give the slices that a user of `result` reads.
Extent stepsNeeded(LoopOp op, OpResult result, Operation *user) {
  auto slice = dyn_cast<SliceOp>(user);
  if (!slice || slice.getAxis() != 0)
    return op.length();
  auto [low, high] =
      std::minmax({slice.first(), slice.first() + (slice.count() - 1) * slice.stride()});
  return op.getReverse() ? op.length() - low : high + (result.getResultNumber() >= op.carries());
}

/// Drops the last steps, if nothing reads them. Eager's backward does not visit those either, so
/// a NaN in them must not reach the gradients.
LogicalResult dropUnreadSteps(LoopOp op, PatternRewriter &rewriter) {
  Extent steps = 1;
  for (OpResult result : op.getResults())
    for (Operation *user : result.getUsers())
      steps = larger(steps, stepsNeeded(op, result, user));
  Extent dropped = op.length() - steps, before = op.getReverse() ? dropped : Extent(0);
  if (dropped == 0)
    return rewriter.notifyMatchFailure(op, "the last step is read");

  OpSite site(rewriter, op.getLoc());
  auto sequences = llvm::map_to_vector(
      op.getSequences(), [&](Value x) -> Value { return site(x).slice(0, before, steps); });
  auto types = llvm::map_to_vector(op.getResults(), [&](Value x) -> Type {
    return tensorType(resized(shapeOf(x), 0, shapeOf(x)[0] - dropped), elementOf(x));
  });
  auto shorter = LoopOp::create(rewriter, op.getLoc(), types, op.getInitial(), sequences,
                                op.getInvariants(), steps, op.getReverse(), nullptr);
  rewriter.inlineRegionBefore(op.getStep(), shorter.getStep(), shorter.getStep().end());
  rewriter.replaceOp(op, llvm::map_to_vector(shorter.getResults(), [&](Value x) -> Value {
                       return site(x).pad(0, before, dropped - before);
                     }));
  return success();
}

/// Whether each use of a carry is a slice within one piece of the concat that gives its next value.
bool isReadByPieces(Value carried, ConcatOp next) {
  return llvm::all_of(carried.getUsers(), [&](Operation *user) {
    auto slice = dyn_cast<SliceOp>(user);
    return slice && slice.getAxis() == next.getAxis() && slice.stride() == 1 &&
           llvm::none_of(llvm::seq(next.getNumOperands()), [&](unsigned piece) {
             Extent start = next.startOf(piece);
             return slice.first() < start && start < slice.first() + slice.count();
           });
  });
}

/// Splits a carry that only packs several states together, as `torch.stack((h, c))` does. Each then
/// has a history and a cotangent only if it needs one, and may have a cycle of its own.
LogicalResult splitPackedCarry(LoopOp op, PatternRewriter &rewriter) {
  for (unsigned carry : llvm::seq(op.carries())) {
    auto next = op.yielded()[carry].getDefiningOp<ConcatOp>();
    if (!next || tensorsMayAlias(op) || !isReadByPieces(op.carried()[carry], next))
      continue;
    OpSite site(rewriter, op.getLoc());
    int64_t axis = next.getAxis(), count = next.getNumOperands();
    auto split = [&](SmallVector<Term, 2> all) {
      auto pieces = llvm::map_to_vector(llvm::seq(next.getNumOperands()), [&](unsigned piece) {
        return all[carry].slice(axis, next.startOf(piece), shapeOf(next.getOperand(piece))[axis]);
      });
      all.insert(all.erase(all.begin() + carry), pieces.begin(), pieces.end());
      return all;
    };
    auto joined = [&](ArrayRef<Term> given, int64_t along) {
      auto all = llvm::to_vector(given);
      all[carry] = concat(given.slice(carry, count), along);
      all.erase(all.begin() + carry + 1, all.begin() + carry + count);
      return all;
    };
    LoopOp apart =
        buildLoop(site, split(site(op.getInitial())), site(op.getSequences()), op.length(),
                  op.getReverse(), [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
                    IRMapping copies =
                        copyStep(site, op, joined(carried, axis), sliced, site(op.getInvariants()));
                    return split(site(op.yielded(), copies));
                  });
    rewriter.replaceOp(op, llvm::to_vector_of<Value>(joined(site(apart.getResults()), axis + 1)));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no carry is packed");
}

} // namespace

LogicalResult LoopOp::verifyRegions() {
  if (getBody()->empty() || !isa<NextOp>(getBody()->back()) ||
      getBody()->getNumArguments() != getNumOperands() || yielded().size() != getNumResults() ||
      getNumResults() < carries())
    return emitOpError(
        "needs a body with an argument for each operand, and a value for each result");
  if (!llvm::equal(carried().getTypes(), getInitial().getTypes()) ||
      !llvm::equal(yielded().take_front(carries()).getTypes(), getInitial().getTypes()))
    return emitOpError("needs each carried value to keep its type");
  if (!llvm::equal(fixed().getTypes(), getInvariants().getTypes()) ||
      !llvm::equal(getSequences(), sliced(),
                   [&](Value all, Value one) { return isStackOf(all, length(), one); }))
    return emitOpError("needs a body that takes a slice of each sequence, and each invariant");
  for (auto [place, result, value] : llvm::enumerate(getResults(), yielded()))
    if (!isStackOf(result, length() + (place < carries()), value))
      return emitOpError("needs each result to stack the body's value of that place");
  return success();
}

SmallVector<Elements> LoopOp::evaluate(Operands operands) {
  return runSteps(*this, operands, false);
}

SmallVector<Elements> LoopOp::evaluateRounded(Operands operands) {
  return runSteps(*this, operands, true);
}

const Family loopFamily{.addCanonicalPatterns =
                            [](RewritePatternSet &patterns) {
                              patterns.add(dropUnused).add(dropUnreadSteps).add(splitPackedCarry);
                            },
                        .attachInterfaces = streamLoops};

} // namespace mlir::ssm
