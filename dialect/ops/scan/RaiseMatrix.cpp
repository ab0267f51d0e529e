// sum_k q[t, k] h[t, k, v],  where  h[t] = a[t] h[t - 1] + k[t] v[t]^T + c[t] sum_k (w[t] h[t - 1])
//   ->  matrix_scan(q, k, v, a, erase = -s w),  for c = s k with a scalar s for each step.
//
// The key axis is the one that the read-out sums. The value axes are those along which none of q,
// k, c, w and a varies, or if a = exp(dt * rates), none of the others. The rest are batch and head
// axes. A term with a different key is written in a step of its own, with no decay. It holds if the
// states have no use but such read-outs and the last of them.

#include "dialect/ops/Match.h"
#include "dialect/ops/scan/Expansion.h"
#include "dialect/ops/scan/Raise.h"

namespace mlir::ssm {
namespace expansion {
namespace {

/// One term of a read-out that holds the states, which becomes one matrix scan.
struct Reading {
  int64_t key;
  Path path;   ///< From the scan's axes to those of the read-out.
  Outer query; ///< Its rest is one product, which scales the result.
  Value edge;  ///< If each step reads the state before it, that before the first.
  Type features;
  /// With feedback, the first product of the first input's rest is s.
  SmallVector<Outer, 0> inputs;
  std::optional<Outer> rates;
  Sum resets;
  Axes batch, heads, values;
};

struct ReadOut {
  Operation *op;
  Shape space;
  int64_t summed;
  SmallVector<Reading, 0> readings;
  Sum others; ///< The terms without the states.
};

class MatrixMatch {
public:
  explicit MatrixMatch(Operation *scan)
      : scan(scan), states(scan->getResult(0)), shape(shapeOf(states)), rank(rankOf(states)),
        feedback(dyn_cast<FeedbackScanOp>(scan)), own(Path::within(shape)),
        expander(countOf(states).hint()) {
    auto linear = dyn_cast<LinearScanOp>(scan);
    time = linear ? linear.getAxis() : 0;
    reverse = linear ? linear.getReverse() : feedback.getReverse();
  }

  /// It changes no IR. If it fails on a state that is larger than its inputs, it sets `obstacle`.
  bool match() {
    if (shape[time] == 1 ||
        (!feedback && (cast<LinearScanOp>(scan).getExclusive() || !isExpanded())))
      return false;
    if (isComplex(states))
      return refuse("its state is complex");
    if (!findUses())
      return false;
    if (readOuts.empty())
      return matchLastStateAlone();
    llvm::sort(readOuts,
               [](const ReadOut &a, const ReadOut &b) { return a.op->isBeforeInBlock(b.op); });
    return llvm::all_of(readOuts, [&](ReadOut &readOut) { return matchReadOut(readOut); }) &&
           findEarlyUsersOfLastState();
  }

  void rewrite(PatternRewriter &rewriter) {
    OpSite site(rewriter, raisedLocation(scan, MatrixScanOp::getOperationName()));
    if (unread)
      buildScan(site, *unread);
    SmallVector<Value> results;
    for (const ReadOut &readOut : readOuts) {
      rewriter.setInsertionPoint(readOut.op);
      results.push_back(buildReadOut(site, readOut));
    }
    for (Operation *op : llvm::reverse(early))
      rewriter.moveOpAfter(op, readOuts[0].op);
    for (SliceOp slice : lastSlices) {
      rewriter.setInsertionPoint(slice);
      rewriter.replaceOp(slice, last.to(elementOf(slice)));
    }
    for (auto [readOut, result] : llvm::zip_equal(readOuts, results))
      rewriter.replaceOp(readOut.op, result);
  }

  std::string obstacle;

private:
  bool refuse(const Twine &reason) {
    obstacle = reason.str();
    return false;
  }
  bool refuse(Operation *op, StringRef problem) {
    Origin origin = Origin::of(op->getLoc());
    StringRef name = origin.op.split('.').second.split('.').first;
    return refuse((name.empty() ? op->getName().stripDialect() : name) + " at " + origin.place() +
                  " " + problem);
  }

  bool isExpanded() {
    return llvm::any_of(expander.expand(scan->getOperand(1), own, -1), [&](const Product &term) {
      return llvm::all_of(term.factors,
                          [&](const Factor &x) { return countOf(x.shape) != countOf(states); });
    });
  }

  bool isLastState(SliceOp slice) {
    return slice && unconverted(slice.getSource()) == states && slice.getAxis() == time &&
           slice.count() == 1 && slice.first() == (reverse ? Extent(0) : shape[time] - 1);
  }

  /// Follows the states to the sums over them, and marks the values on the way to be taken apart.
  bool findUses() {
    SetVector<Operation *> users(llvm::from_range, states.getUsers());
    expander.wanted.insert(states);
    for (size_t next = 0; next < users.size(); ++next) {
      Operation *op = users[next];
      if (isa<func::ReturnOp>(op) || op->getBlock() != scan->getBlock())
        return refuse("the state after each step is itself a result");
      if (isLastState(dyn_cast<SliceOp>(op))) {
        lastSlices.push_back(cast<SliceOp>(op));
      } else if (auto sum = dyn_cast<SumOp>(op); sum && sum.getAxes().size() == 1) {
        readOuts.push_back({op, Shape(shapeOf(sum.getSource())), sum.getAxes()[0]});
      } else if (auto product = dyn_cast<ContractOp>(op);
                 product && int64_t(product.labelSizes().size()) == rankOf(product) + 1) {
        readOuts.push_back({op, product.labelSizes(), rankOf(product)});
      } else if (isa<Pointwise, ArrangeOp, ReshapeOp, SliceOp, ConcatOp>(op)) {
        expander.wanted.insert(op->getResult(0));
        users.insert_range(op->getUsers());
      } else {
        return refuse(op, "reads the states, and is not a sum over one of their axes");
      }
    }
    return true;
  }

  /// The first read-out gives the last state, so what uses that earlier must move down.
  bool findEarlyUsersOfLastState() {
    Operation *first = readOuts[0].op;
    SetVector<Operation *> found(llvm::from_range, lastSlices);
    for (size_t next = 0; next < found.size(); ++next) {
      Operation *op = found[next];
      if (first->isBeforeInBlock(op))
        continue;
      if (op == first || !isMemoryEffectFree(op))
        return refuse(first, "reads the states after the last of them is needed");
      early.push_back(op);
      for (Operation *user : op->getUsers())
        found.insert(scan->getBlock()->findAncestorOpInBlock(*user));
    }
    llvm::sort(early, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    return true;
  }

  /// Any axis can be the key axis of a state that no step reads.
  bool matchLastStateAlone() {
    Axes keys = feedback ? Axes{int64_t(feedback.getSummed())} : without(allAxes(rank), time);
    if (keys.size() > 1)
      std::swap(keys.back(), keys.end()[-2]);
    for (int64_t key : llvm::reverse(keys))
      if (Reading reading{.key = key, .features = elementOf(states)};
          shape[key] > 1 && matchStep(reading)) {
        unread = reading;
        return true;
      }
    return false;
  }

  bool matchReadOut(ReadOut &readOut) {
    Path space = Path::within(readOut.space);
    auto product = dyn_cast<ContractOp>(readOut.op);
    Sum terms(1);
    for (auto [index, operand] : llvm::enumerate(readOut.op->getOperands())) {
      Path path = product ? space.after(View::arranging(shapeOf(operand), product.labelsOf(index),
                                                        readOut.space))
                          : space;
      terms = times(terms, expander.expand(operand, path, readOut.summed));
    }
    for (Product &term : terms) {
      auto holdsStates = [&](const Factor &x) { return expander.wanted.contains(x.value); };
      auto *found = llvm::find_if(term.factors, holdsStates);
      if (found == term.factors.end()) {
        readOut.others.push_back(term);
        continue;
      }
      Factor held = *found;
      term.factors.erase(found);
      if (held.use != Factor::Times || llvm::any_of(term.factors, holdsStates))
        return refuse(readOut.op, "is not linear in the states");
      if (!matchReading(readOut, held, term, readOut.readings.emplace_back()))
        return false;
    }
    return !readOut.readings.empty();
  }

  /// The state before the first step, if `value` has the state before each.
  Value edgeOf(Value value) {
    auto slice = value.getDefiningOp<SliceOp>();
    auto history = slice ? slice.getSource().getDefiningOp<ConcatOp>() : ConcatOp();
    if (!history || shapeOf(slice) != shape || slice.first() != int64_t(reverse) ||
        slice.stride() != 1 || history.getAxis() != time || history.getNumOperands() != 2 ||
        unconverted(history.getOperand(!reverse)) != states)
      return {};
    Value edge = history.getOperand(reverse);
    return shapeOf(edge)[time] == 1 && !expander.wanted.contains(edge) ? edge : Value();
  }

  bool matchReading(const ReadOut &readOut, const Factor &held, Product query, Reading &reading) {
    if (held.value != states)
      reading.edge = edgeOf(held.value);
    if (held.value != states && !reading.edge)
      return refuse(held.value.getDefiningOp(), "changes the states before they are summed");
    reading.path = held.path;
    Path back = held.path.inverse();
    Extent size = readOut.space[readOut.summed];
    Shape summed = back(resized(Shape(readOut.space.size(), 1), readOut.summed, size));
    reading.key = positionOf(stored(summed), size.stored());
    if (countOf(readOut.space) != countOf(states) || countOf(summed) != size || size == 1 ||
        reading.key < 0 || reading.key == time)
      return refuse(readOut.op, "does not read each state once, along one of its axes");
    if (feedback && reading.key != int64_t(feedback.getSummed()))
      return refuse(readOut.op, "sums along another axis than the step does");
    for (Factor &factor : query.factors)
      factor = expander.factor(factor.value, factor.path.then(back), factor.use);
    reading.query = groupByKey({query}, reading.key, rank)[0];

    // Half precision suits a read-out that rounds the states, unless the last must stay exact.
    auto isRounded = [](const Product &term) {
      return llvm::any_of(term.factors, [](const Factor &x) { return bool(x.half); });
    };
    bool rounds = held.half && elementOf(states).isF32() &&
                  (lastSlices.empty() ||
                   llvm::all_of(expander.expand(scan->getOperand(1), own, -1), isRounded));
    reading.features = rounds ? held.half : elementOf(states);
    return matchStep(reading);
  }

  /// Takes the step's coefficients apart, and gives each axis its role.
  bool matchStep(Reading &reading) {
    Sum terms;
    if (feedback) {
      terms = expander.expand(feedback.getC(), own, reading.key);
      if (terms.size() != 1)
        terms = {whole(feedback.getC())};
    }
    terms.append(expander.expand(scan->getOperand(1), own, reading.key));
    reading.inputs = groupByKey(terms, reading.key, rank);

    Axes others = llvm::filter_to_vector(allAxes(rank), [&](int64_t axis) {
      return shape[axis] > 1 && axis != time && axis != reading.key;
    });
    Axes values = others;
    auto exclude = [&](const Product &x) {
      llvm::erase_if(values, [&](int64_t axis) { return variesAlong(x, axis); });
      return values.empty();
    };
    if (llvm::any_of(reading.inputs, [&](const Outer &input) { return exclude(input.keyed); }))
      return refuse("what a step adds to the state is not an outer product");
    if (feedback && (exclude(terms[0]) || exclude(whole(feedback.getW()))))
      return refuse("a step's sum over the state has other weights for each value");
    if (exclude(reading.query.keyed))
      return refuse("the read-out has other weights for each value");
    reading.values = values;
    if (!exclude(whole(scan->getOperand(0))))
      reading.values = values;
    else if (!matchRates(reading))
      return false;

    for (int64_t axis : others)
      if (!llvm::is_contained(reading.values, axis)) {
        bool isHead =
            reading.rates ? variesAlong(reading.rates->keyed, axis) : !reading.batch.empty();
        (isHead ? reading.heads : reading.batch).push_back(axis);
      }
    return true;
  }

  bool matchRates(Reading &reading) {
    if (feedback)
      return refuse("the decay changes from value to value, and a step also sums the state");
    auto decay = expander.asExponential(scan->getOperand(0), own, reading.key);
    auto groups = groupByKey(decay ? decay->terms : Sum(), reading.key, rank);
    if (groups.size() != 1 || variesAlong(groups[0].keyed, time))
      return refuse("the decay changes from value to value, and is not exp(step * rate)");
    auto isPositive = [](const Factor &x) {
      return x.use == Factor::Times && isa_and_present<ExpOp, SigmoidOp>(x.value.getDefiningOp());
    };
    if (!decay->resets.empty() && (!llvm::all_of(groups[0].keyed.factors, isPositive) ||
                                   llvm::any_of(decay->resets, [&](const Product &x) {
                                     return variesAlong(x, reading.key);
                                   })))
      return refuse("the state is reset, and its rates of decay are not of the form -exp(x)");
    reading.rates = groups[0];
    reading.resets = decay->resets;
    return true;
  }

  Product whole(Value value) { return {{expander.factor(value, own)}}; }

  //===-- Building ----------------------------------------------------------------------------===//

  Shape sizesOf(ArrayRef<Axes> groups) const {
    return llvm::map_to_vector(groups, [&](const Axes &x) { return countOf(picked(shape, x)); });
  }

  /// A compact term over the scan's axes, with each group of them as one axis.
  Term grouped(Term x, ArrayRef<Axes> groups) const {
    Axes order;
    Shape apart, together;
    for (const Axes &group : groups) {
      bool varies = countOf(picked(x.shape(), group)) > 1;
      order.append(group);
      apart.append(varies ? picked(shape, group) : Shape(group.size(), 1));
      together.push_back(varies ? countOf(picked(shape, group)) : Extent(1));
    }
    return x.arrange(positionsOf(order, allAxes(rank)), apart)
        .reshape(together)
        .broadcast(sizesOf(groups));
  }

  /// The inverse, which has size one along the axis `absent`.
  Term ungrouped(Term x, ArrayRef<Axes> groups, int64_t absent) const {
    Axes order;
    for (const Axes &group : groups)
      order.append(group);
    return x.reshape(picked(shape, order)).arrange(order, resized(shape, absent, 1));
  }

  /// The decay of a matrix scan over the scan's axes, and its rates if it has any.
  std::pair<Term, Term> buildDecay(OpSite site, const Reading &reading) {
    Type wide = elementOf(states);
    if (!reading.rates)
      return {expander.build(site, whole(scan->getOperand(0)), rank, wide), {}};
    Term decay = expander.build(site, reading.rates->rest, rank, wide);
    Term rates = expander.build(site, reading.rates->keyed, rank, wide);
    if (reading.resets.empty())
      return {decay, rates};
    // The rates are positive. Raising the very least changes no decay by a rounding's worth, and
    // lets one long step make every decay exactly zero.
    decay = combined(decay, expander.build(site, reading.resets, rank, wide),
                     [](Term step, Term resets) { return select(resets > 0, -0x1p70, step); });
    return {decay, maximum(rates, 0x1p-60)};
  }

  /// The read-out over the scan's axes. The first call also sets `last`.
  Term buildScan(OpSite site, const Reading &reading) {
    constexpr int64_t steps = 2;
    Type wide = elementOf(states);
    auto build = [&](const auto &x) { return expander.build(site, x, rank, wide); };
    auto sequence = [&](Term x, const Axes &features) {
      x = grouped(x, {reading.batch, reading.heads, {time}, features});
      return reverse ? x.flip(steps) : x;
    };
    auto keyLike = [&](Term x) { return sequence(x.to(reading.features), {reading.key}); };
    SmallVector<Axes, 4> state{reading.batch, reading.heads, {reading.key}, reading.values};

    Term query = keyLike(build(reading.query.keyed));
    auto [decay, rates] = buildDecay(site, reading);
    decay = sequence(decay, rates                         ? reading.values
                            : decay.size(reading.key) > 1 ? Axes{reading.key}
                                                          : Axes());
    if (rates)
      rates = grouped(rates, ArrayRef(state).drop_front());
    SmallVector<Term> k, v;
    Term erase;
    for (Outer input : reading.inputs) {
      if (feedback && !erase) {
        Product scale = input.rest[0];
        scale.negative = !scale.negative;
        erase = keyLike(build(times({scale}, {whole(feedback.getW())})));
        input.rest.erase(input.rest.begin());
      }
      k.push_back(keyLike(build(input.keyed)));
      v.push_back(sequence(build(input.rest).to(reading.features), reading.values));
    }

    // Each key has a step of its own. The first decays and erases, and the last is read.
    auto each = int64_t(k.size());
    auto inTurn = [&](ArrayRef<Term> x) { return stack(x, steps + 1).merge(steps, 2); };
    auto onlyAt = [&](int64_t place, Term x, double otherwise) {
      SmallVector<Term> all(each, x.like(otherwise));
      all[place] = x;
      return inTurn(all);
    };
    Term q = onlyAt(each - 1, reading.edge ? query.pad(steps, -1, 1) : query, 0);
    Term keys = inTurn(k), values = inTurn(v), decays = onlyAt(0, decay, rates ? 0 : 1);
    erase = erase ? onlyAt(0, erase, 0) : erase;
    Term initial =
        grouped(site(scan->getOperands().back()).reshape(resized(shape, time, 1)), state);
    auto made =
        MatrixScanOp::create(*site.builder, site.location, values.getType(), initial.getType(), q,
                             keys, values, decays, initial, erase, rates);
    if (!last)
      last = ungrouped(site(made.getLast()), state, time);

    Term y = site(made.getY()).slice(steps, each - 1, shape[time], each);
    if (reading.edge) {
      Term edge = grouped(site(reading.edge).to(wide), state);
      Term first = query.pick(steps, 0).to(wide).spread(3, edge.shape()) * edge;
      y = concat({first.sum(2).to(y.element()).reshape(resized(y.shape(), steps, 1)),
                  y.slice(steps, 0, shape[time] - 1)},
                 steps);
    }
    return ungrouped(reverse ? y.flip(steps) : y,
                     {reading.batch, reading.heads, {time}, reading.values}, reading.key);
  }

  Term buildReadOut(OpSite site, const ReadOut &readOut) {
    Type wide = elementOf(states);
    auto axes = int64_t(readOut.space.size());
    Shape kept = resized(readOut.space, readOut.summed, 1);
    Term all = site.constant(kept, wide, 0);
    for (const Reading &reading : readOut.readings) {
      Term y = buildScan(site, reading).to(wide);
      Term scale = expander.build(site, reading.query.rest, rank, wide);
      all = all + reading.path(y * scale.broadcast(y.shape()));
    }
    for (const Outer &term : groupByKey(readOut.others, readOut.summed, axes)) {
      Term keyed = expander.build(site, term.keyed, axes, wide);
      Shape each = resized(keyed.shape(), readOut.summed, readOut.space[readOut.summed]);
      Term sum =
          keyed.broadcast(each).sum(readOut.summed).reshape(resized(each, readOut.summed, 1));
      all = all + sum.broadcast(kept) * expander.build(site, term.rest, axes, wide).broadcast(kept);
    }
    Value result = readOut.op->getResult(0);
    return all.to(elementOf(result)).reshape(shapeOf(result));
  }

  Operation *scan;
  Value states;
  ArrayRef<Extent> shape;
  int64_t rank, time;
  bool reverse;
  FeedbackScanOp feedback;
  Path own;
  Expander expander;
  SmallVector<ReadOut, 0> readOuts;
  std::optional<Reading> unread; ///< The scan that gives the last state, if there is no read-out.
  SmallVector<SliceOp> lastSlices;
  SmallVector<Operation *> early;
  Term last;
};

template <class Op>
LogicalResult raiseMatrixScan(Op scan, PatternRewriter &rewriter) {
  MatrixMatch match(scan);
  if (scan->use_empty() || !match.match())
    return rewriter.notifyMatchFailure(scan, match.obstacle);
  match.rewrite(rewriter);
  return success();
}

} // namespace
} // namespace expansion

void addMatrixScanPatterns(RewritePatternSet &patterns) {
  patterns.add(expansion::raiseMatrixScan<LinearScanOp>)
      .add(expansion::raiseMatrixScan<FeedbackScanOp>);
}

StringRef obstacleToMatrixScan(Operation *scan) {
  expansion::MatrixMatch match(scan);
  return match.match() ? "" : StringAttr::get(scan->getContext(), match.obstacle).getValue();
}

} // namespace mlir::ssm
