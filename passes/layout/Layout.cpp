// Chooses the loop order of each group, and with it the layout of the values that the group stores.
//
// It sweeps twice. Going backwards, a group that needs a certain innermost axis records a
// preference for that axis on the values that it reads. Going forwards, each group takes the order
// that is contiguous for the most bytes, counting both existing layouts and preferences.

#include "dialect/launch/Schedule.h"
#include "dialect/launch/Stage.h"
#include "passes/Passes.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_LAYOUTPASS
#include "SsmPasses.h.inc"

namespace {

class LayoutChooser {
public:
  LayoutChooser(Schedule &schedule, ssmc::Target target) : schedule(schedule), target(target) {}

  void run() {
    for (const Group &group : llvm::reverse(schedule.groups))
      propagatePreferences(group);
    for (Group &group : schedule.groups) {
      const Axes &order = group.order.emplace(chooseOrder(group));
      for (const auto &[root, member] : group.members) {
        if (!member.stored)
          continue;
        Axes axes = axesFollowed(member.index), own = allAxes(rankOf(root));
        auto depth = [&](int64_t i) { return axes[i] < 0 ? nullptr : llvm::find(order, axes[i]); };
        llvm::stable_sort(own,
                          [&](int64_t a, int64_t b) { return std::less()(depth(a), depth(b)); });
        // The first operand of a concat to get here decides the layout of the whole.
        if (Value whole = outermostConcat(root); !schedule.placeOf(whole))
          schedule.strides[whole] = denseStrides(shapeOf(whole), own);
      }
    }
  }

private:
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
    if (allowed.size() > 1 && scores[inner] == 0 && !group.rules().prefersFirstOrder)
      return;
    // A group that reads only a sliver, such as the steps that a stream keeps, has no say.
    constexpr int64_t sliver = 16;
    for (auto [root, index] : readsOf(group))
      if (spans(index, group.space) && sliver * countOf(group.space).hint() > countOf(root).hint())
        for (auto [dimension, axis] : llvm::enumerate(axesFollowed(index)))
          if (axis == inner)
            ++preferences.try_emplace(root, rankOf(root), 0).first->second[dimension];
  }

  Axes chooseOrder(const Group &group) const {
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
    Axes order = bestOf(ordersOf(group), scores);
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
