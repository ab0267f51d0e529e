// Two sweeps. Backwards, each group that is tied to one axis wishes it on what it reads. Forwards,
// each group takes the order that suits the most bytes: those laid out already, and those wished
// for.

#include "passes/fuse/Layout.h"

namespace mlir::ssm {
namespace {

constexpr int64_t shortestRun = 4;

ConcatOp wholeOf(const Pin *pin) {
  return pin && pin->home ? dyn_cast<ConcatOp>(pin->home->getOwner()) : ConcatOp();
}

/// The first of the orders whose last axis has the most votes.
const Shape &elect(ArrayRef<Shape> orders, ArrayRef<int64_t> votes) {
  return *llvm::max_element(
      orders, [&](const Shape &a, const Shape &b) { return votes[a.back()] < votes[b.back()]; });
}

} // namespace

int64_t fastestAxis(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) {
  int64_t best = -1;
  for (int64_t axis : allAxes(int64_t(sizes.size())))
    if (sizes[axis] >= shortestRun && strides[axis] != 0 &&
        (best < 0 || std::abs(strides[axis]) <= std::abs(strides[best])))
      best = axis;
  return best;
}

int64_t countTouched(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) {
  int64_t count = 1;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    count *= stride == 0 ? 1 : size;
  return count;
}

Layout::Layout(const std::list<Group> &groups, const Pins &pins, const Nodes &nodes,
               ssmc::Target target)
    : pins(pins), nodes(nodes), target(target) {
  for (const Group &group : llvm::reverse(groups))
    passWishesBack(group);
  for (const Group &group : groups) {
    Shape order = orders[&group] = chooseOrder(group);
    for (const auto &[node, member] : group.members) {
      if (!member.stored)
        continue;
      Shape axes = axesFollowed(member.index), own = allAxes(rankOf(node));
      auto rankIn = [&](int64_t i) { return axes[i] < 0 ? nullptr : llvm::find(order, axes[i]); };
      llvm::stable_sort(own,
                        [&](int64_t a, int64_t b) { return std::less()(rankIn(a), rankIn(b)); });
      lay(node, own);
    }
  }
}

std::optional<Place> Layout::placeOf(Value node) const {
  if (isRenaming(node.getDefiningOp()))
    return Place{node.getDefiningOp()->getOperand(0), {0, denseStrides(shapeOf(node))}};
  const Pin *pin = pins.find(node);
  if (ConcatOp whole = wholeOf(pin)) {
    std::optional<Place> place = placeOf(whole);
    if (place)
      place->position.offset +=
          whole.startOf(pin->home->getOperandNumber()) * place->position.strides[whole.getAxis()];
    return place;
  }
  if (pin && pin->strides)
    return Place{node, {0, *pin->strides}};
  if (auto chosen = chosenStrides.find(node); chosen != chosenStrides.end())
    return Place{node, {0, chosen->second}};
  return std::nullopt;
}

/// The first piece of a concat to be laid out decides for the whole.
void Layout::lay(Value node, Shape order) {
  if (placeOf(node))
    return;
  if (ConcatOp whole = wholeOf(pins.find(node)))
    lay(whole, std::move(order));
  else
    chosenStrides[node] = denseStrides(shapeOf(node), order);
}

SmallVector<Read> Layout::readsOf(const Group &group) const {
  SmallVector<Read> reads(group.reads.getArrayRef());
  if (templateFor(group).operandsAlike)
    for (Value operand : group.anchor->getOperands())
      if (shapeOf(operand).drop_back() == ArrayRef(group.space).drop_back())
        reads.append(nodes.reads(operand));
  return reads;
}

/// For each axis, the bytes of the group's results that should be contiguous along it.
Shape Layout::wishesOf(const Group &group) const {
  Shape votes(group.space.size());
  for (const auto &[node, member] : group.members) {
    if (member.perRow)
      continue;
    if (std::optional<Place> place = placeOf(node)) {
      int64_t axis = fastestAxis(group.space, place->position.through(member.index).strides);
      if (axis >= 0)
        votes[axis] += bytesOf(node);
      continue;
    }
    Value holder = node;
    while (ConcatOp whole = wholeOf(pins.find(holder)))
      holder = whole;
    for (auto [axis, count] : llvm::zip(axesFollowed(member.index), wishes.lookup(holder)))
      if (axis >= 0)
        votes[axis] += count * bytesOf(node);
  }
  return votes;
}

void Layout::passWishesBack(const Group &group) {
  if (group.space.empty())
    return;
  SmallVector<Shape> allowed = templateFor(group).orders(group, target);
  Shape votes = wishesOf(group);
  int64_t inner = elect(allowed, votes).back();
  if (allowed.size() > 1 && votes[inner] == 0)
    return;
  for (auto [node, index] : readsOf(group))
    if (spans(index, group.space))
      for (auto [dimension, axis] : llvm::enumerate(axesFollowed(index)))
        if (axis == inner)
          ++wishes.try_emplace(node, rankOf(node), 0).first->second[dimension];
}

Shape Layout::chooseOrder(const Group &group) const {
  if (group.space.empty())
    return {};
  Shape votes = wishesOf(group);
  // Where it can, the group copies the whole order of an operand, so that more axes collapse.
  DenseMap<int64_t, Shape> examples;
  auto consider = [&](Value node, AffineMap index, bool counted) {
    std::optional<Place> place = placeOf(node);
    if (!place)
      return;
    Shape strides = place->position.through(index).strides;
    int64_t axis = fastestAxis(group.space, strides), count = countTouched(group.space, strides);
    if (axis < 0)
      return;
    // On a tie, what is laid out already wins over a wish.
    votes[axis] += counted ? 0 : count * bytesOf(elementOf(node)) + 1;
    if (count == countOf(group.space))
      examples.try_emplace(axis, endingIn(layoutOrder(group.space, strides), axis));
  };
  for (const auto &[node, member] : group.members)
    consider(node, member.index, true);
  for (auto [node, index] : readsOf(group)) {
    consider(node, index, false);
    // A transposed copy costs less if a later group needs it anyway.
    for (auto [axis, count] : llvm::zip(axesFollowed(index), wishes.lookup(node)))
      if (axis >= 0 && count > 0 && spans(index, group.space))
        votes[axis] += countOf(group.space) * bytesOf(elementOf(node)) / 2;
  }
  Shape order = elect(templateFor(group).orders(group, target), votes);
  return examples.lookup_or(order.back(), order);
}

} // namespace mlir::ssm
