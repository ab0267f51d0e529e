// Chooses the loop order of each group, and with it the layout of the values that the group stores.
//
// It sweeps twice. Going backwards, a group that needs a certain innermost axis records a
// preference for that axis on the values that it reads. Going forwards, each group takes the order
// that is contiguous for the most bytes, counting both existing layouts and preferences.
// Then whole stretches of groups turn to another axis, where that saves transposes.

#include "dialect/launch/Schedule.h"
#include "dialect/launch/Stage.h"
#include "passes/Passes.h"
#include "passes/layout/InnerAxes.h"
#include "passes/layout/Phases.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_LAYOUTPASS
#include "SsmPasses.h.inc"

namespace {

/// Whether `group` has a say in the layout of what it reads. It has none if that is broadcast, or
/// if it reads only a sliver, such as the steps that a stream keeps.
bool hasSay(const Group &group, Read read) {
  constexpr int64_t sliver = 16;
  return spans(read.second, group.space) &&
         sliver * countOf(group.space).hint() > countOf(read.first).hint();
}

class LayoutChooser {
public:
  LayoutChooser(Schedule &schedule, ssmc::Target target) : schedule(schedule), target(target) {}

  void run() {
    for (const Group &group : llvm::reverse(schedule.groups))
      propagatePreferences(group);
    DenseMap<Value, Strides> given = schedule.strides;
    for (Group &group : schedule.groups) {
      group.order = chooseOrder(group, ordersOf(group));
      layOutResults(group);
    }
    schedule.strides = std::move(given);
    Axes inners = improvedInnerAxes();
    for (auto [whole, inner] : llvm::zip_equal(std::exchange(schedule.groups, {}), inners)) {
      SmallVector<Axes> orders = ordersOf(whole);
      llvm::erase_if(orders,
                     [&](const Axes &order) { return inner >= 0 && order.back() != inner; });
      whole.order = chooseOrder(whole, orders);
      for (Group &group : separatePhases(std::move(whole), target))
        layOutResults(schedule.groups.emplace_back(std::move(group)));
    }
  }

private:
  /// Starts from the groups' orders. Only the strides that were given are in the schedule.
  Axes improvedInnerAxes() const {
    constexpr int64_t shortestRun = 16;
    InnerAxes axes;
    for (const Group &group : schedule.groups) {
      if (group.space.empty()) {
        axes.addGroup(-1, {});
        continue;
      }
      SmallVector<Read> accesses = readsOf(group);
      llvm::erase_if(accesses, [&](Read read) { return !hasSay(group, read); });
      int64_t count = countOf(group.space).hint(), loaded = 0;
      for (auto [root, index] : accesses)
        loaded += count * bytesOf(elementOf(root));
      for (const auto &[root, member] : group.members)
        if (member.stored && !member.perRow)
          accesses.emplace_back(root, member.index);

      int64_t inner = group.order->back(); // NOLINT(bugprone-unchecked-optional-access)
      SmallVector<int64_t> costs(group.space.size(), InnerAxes::barred);
      for (const Axes &order : ordersOf(group))
        if (int64_t axis = order.back(); axis == inner || (!group.rules().prefersFirstOrder &&
                                                           group.space[axis].hint() >= shortestRun))
          costs[axis] = (countPasses(group, axis, target) - 1) * loaded / 2; // Often from cache.
      axes.addGroup(inner, costs);
      for (auto [root, index] : accesses) {
        std::optional<int64_t> dimension;
        if (std::optional<Place> place = schedule.placeOf(root))
          dimension = fastestAxis(shapeOf(root), place->position.strides);
        axes.addAccess(outermostConcat(root), index, count * bytesOf(elementOf(root)), dimension);
      }
    }
    return axes.improve();
  }

  void layOutResults(const Group &group) {
    const Axes &order = *group.order; // NOLINT(bugprone-unchecked-optional-access)
    for (const auto &[root, member] : group.members) {
      if (!member.stored)
        continue;
      Axes axes = axesFollowed(member.index), own = allAxes(rankOf(root));
      auto depth = [&](int64_t i) { return axes[i] < 0 ? nullptr : llvm::find(order, axes[i]); };
      llvm::stable_sort(own, [&](int64_t a, int64_t b) { return std::less()(depth(a), depth(b)); });
      // The first operand of a concat to get here decides the layout of the whole.
      if (Value whole = outermostConcat(root); !schedule.placeOf(whole))
        schedule.strides[whole] = denseStrides(shapeOf(whole), own);
    }
  }

  Value outermostConcat(Value root) const {
    while (ConcatOp whole = schedule.concatOf(root))
      root = whole;
    return root;
  }

  SmallVector<Axes> ordersOf(const Group &group) const {
    KernelLowering anchor = group.anchor;
    return anchor ? anchor.loopOrders(group, target) : plainLoopOrders(group);
  }

  /// The first of the orders whose innermost axis has the highest score.
  static Axes bestOf(ArrayRef<Axes> orders, ArrayRef<int64_t> scores) {
    return std::ranges::max(orders, {}, [&](const Axes &order) { return scores[order.back()]; });
  }

  /// The roots that a group reads in its own loop order, as maps from its space.
  SmallVector<Read> readsOf(const Group &group) const {
    llvm::SmallSetVector<Read, 16> unique;
    for (const auto &[value, member] : group.members)
      if (Operation *op = value.getDefiningOp(); isElementwise(op) || isa<Reduction>(op))
        for (auto [root, index] : schedule.roots.operandsOf(op).leaves)
          if (!group.members.contains(root))
            unique.insert(
                {root, chainMaps(isa<Reduction>(op) ? member.operandIndex : member.index, index)});
    SmallVector<Read> reads(unique.getArrayRef());
    if (group.rules().operandsFollowResult)
      for (Value operand : group.anchor->getOperands())
        if (rankOf(operand) > 0 &&
            shapeOf(operand).drop_back() == ArrayRef(group.space).drop_back())
          reads.append(schedule.roots.treeOf(operand).leaves);
    return reads;
  }

  /// For each axis, the bytes of the group's results that should be contiguous along it.
  SmallVector<int64_t> scoreResults(const Group &group) const {
    SmallVector<int64_t> scores(group.space.size());
    for (const auto &[root, member] : group.members) {
      if (member.perRow)
        continue;
      if (std::optional<Place> place = schedule.placeOf(root)) {
        int64_t axis = fastestAxis(group.space, place->position.through(member.index).strides);
        if (axis >= 0)
          scores[axis] += bytesOf(root).hint();
        continue;
      }
      for (auto [axis, count] :
           llvm::zip(axesFollowed(member.index), preferences.lookup(outermostConcat(root))))
        if (axis >= 0)
          scores[axis] += count * bytesOf(root).hint();
    }
    return scores;
  }

  void propagatePreferences(const Group &group) {
    if (group.space.empty())
      return;
    SmallVector<Axes> allowed = ordersOf(group);
    SmallVector<int64_t> scores = scoreResults(group);
    int64_t inner = bestOf(allowed, scores).back();
    // A batch norm's rows lie in pieces in any case, so it follows its convolutions.
    bool repeatsRows =
        group.phases > 1 && group.reduced.front() + group.reduced.size() == group.space.size();
    if (allowed.size() > 1 && scores[inner] == 0 && !group.rules().prefersFirstOrder &&
        !repeatsRows)
      return;
    for (auto [root, index] : readsOf(group))
      if (hasSay(group, {root, index}))
        for (auto [dimension, axis] : llvm::enumerate(axesFollowed(index)))
          if (axis == inner)
            ++preferences.try_emplace(root, rankOf(root), 0).first->second[dimension];
  }

  Axes chooseOrder(const Group &group, ArrayRef<Axes> orders) const {
    if (group.space.empty())
      return {};
    SmallVector<int64_t> scores = scoreResults(group);
    // Where it can, the group takes the whole order of an existing layout, so that more axes merge.
    DenseMap<int64_t, Axes> existingOrders;
    auto consider = [&](Value root, AffineMap index, bool isRead) {
      std::optional<Place> place = schedule.placeOf(root);
      if (!place)
        return;
      Strides strides = place->position.through(index).strides;
      int64_t axis = fastestAxis(group.space, strides);
      Extent count = countTouched(group.space, strides);
      if (axis < 0)
        return;
      // The extra byte lets an existing layout win a tie against a preference.
      scores[axis] += isRead ? count.hint() * bytesOf(elementOf(root)) + 1 : 0;
      if (count == countOf(group.space))
        existingOrders.try_emplace(axis, endingIn(layoutOrder(group.space, strides), axis));
    };
    for (const auto &[root, member] : group.members)
      consider(root, member.index, false);
    for (auto [root, index] : readsOf(group)) {
      consider(root, index, true);
      // A transposed copy costs less if a later group needs it anyway.
      for (auto [axis, count] : llvm::zip(axesFollowed(index), preferences.lookup(root)))
        if (axis >= 0 && count > 0 && spans(index, group.space))
          scores[axis] += countOf(group.space).hint() * bytesOf(elementOf(root)) / 2;
    }
    Axes order = bestOf(orders, scores);
    return existingOrders.lookup_or(order.back(), order);
  }

  Schedule &schedule;
  ssmc::Target target;
  /// For each dimension of a root, how many of its readers need that dimension to be contiguous.
  DenseMap<Value, SmallVector<int64_t>> preferences;
};

/// Writes the strides that forward chose for its saved values into the ports of backward.
void passOnSavedLayouts(const Schedule &schedule, func::FuncOp backward) {
  func::FuncOp forward = schedule.function;
  llvm::StringMap<Value> saved;
  for (OpOperand &result : forward.front().getTerminator()->getOpOperands())
    if (Port port = resultPort(forward, result.getOperandNumber()); port.role == Role::Saved)
      saved[port.name] = result.get();
  for (SignatureEdit edit(backward); unsigned index : llvm::seq(backward.getNumArguments()))
    if (Port port = argumentPort(backward, index);
        port.role == Role::Saved && saved.contains(port.name)) {
      port.strides = schedule.strides.at(saved[port.name]);
      edit.setArgumentPort(index, port);
    }
}

struct LayoutPass : impl::LayoutPassBase<LayoutPass> {
  using LayoutPassBase::LayoutPassBase;

  LogicalResult run(ModuleOp module) override {
    auto backward = module.lookupSymbol<func::FuncOp>("backward");
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!scheduleOf(function) || hasLayouts(function))
        continue;
      Schedule schedule(function);
      LayoutChooser(schedule, {target, sm}).run();
      schedule.write();
      if (backward && function.getName() == "forward")
        passOnSavedLayouts(schedule, backward);
    }
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
