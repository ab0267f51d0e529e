// Takes the nodes in program order. Each joins a group that makes or reads the same elements, if
// that needs no element of another thread and keeps the groups in order; otherwise it starts a
// group.

#include "passes/fuse/Groups.h"

#include "dialect/core/Origin.h"
#include "passes/fuse/Templates.h"

namespace mlir::ssm {
namespace {

/// These bound a kernel's registers, its arguments and the time to compile it.
constexpr size_t mostMembers = 24, mostReads = 24;
/// A row that is read again must still be in cache.
constexpr int64_t longestRepeatedRow = 32768;

struct Forming {
  Group group;
  size_t position = 0;
  bool consumed = false; ///< Whether another group reads it.
};

/// An elementwise op or a reduction, on its way into a group.
struct Candidate {
  Operation *op;
  ArrayRef<int64_t> space; ///< The shape of its operands.
  SmallVector<Read> reads;
  SmallVector<Value, 1> gathered;
  SetVector<Forming *> producers;
};

/// The axes of `group` that the candidate's follow, if both are to see the same element of the node
/// that they read at `own` and at `theirs`.
std::optional<Shape> align(const Candidate &candidate, const Group &group, AffineMap own,
                           AffineMap theirs) {
  Shape axes(candidate.space.size(), -1);
  for (auto [mine, other] : llvm::zip_equal(axesFollowed(own), axesFollowed(theirs)))
    if (mine >= 0 && other >= 0 && candidate.space[mine] == group.space[other])
      axes[mine] = other;
  for (auto [axis, size] : llvm::zip_equal(axes, candidate.space))
    if (size > 1 && (axis < 0 || llvm::count(axes, axis) > 1))
      return std::nullopt;
  return axes;
}

bool mayRepeatRows(const Group &group, ArrayRef<int64_t> reduced) {
  return countOf(group.space) / countOf(without(group.space, reduced)) <= longestRepeatedRow &&
         countOf(ArrayRef(group.space).drop_front(reduced.back() + 1)) == 1;
}

/// The axes of the group that a reduction combines, when its own follow `axes`.
Shape reducedAxes(Reduction op, ArrayRef<int64_t> axes) {
  Shape reduced;
  for (int64_t axis : op.getAxes())
    if (axes[axis] >= 0)
      reduced.push_back(axes[axis]);
  llvm::sort(reduced);
  return reduced;
}

/// Moves a reduction to a phase that combines as it does. False if the group cannot take it.
bool fitReduction(Reduction op, const Group &group, ArrayRef<int64_t> axes, Member &member) {
  Shape reduced = reducedAxes(op, axes);
  if (group.anchor && (!templateFor(group).holdsRows ||
                       elementOf(group.anchor->getResult(0)) != elementOf(op->getResult(0))))
    return false;
  if (member.perRow || reduced.empty() || (!group.reduced.empty() && group.reduced != reduced))
    return false;
  for (bool clashes = true; clashes; member.phase += clashes) {
    clashes = false;
    for (const auto &[value, other] : group.members)
      if (auto earlier = value.getDefiningOp<Reduction>()) {
        if (elementOf(value) != elementOf(op->getResult(0)))
          return false;
        clashes |= other.phase == member.phase + 1 && earlier.combine() != op.combine();
      }
  }
  return member.phase == 0 || mayRepeatRows(group, reduced);
}

class Grouper {
public:
  Grouper(const Pins &pins, const Nodes &nodes, const Conditions &conditions, bool join)
      : pins(pins), nodes(nodes), conditions(conditions), join(join) {}

  void visit(Operation *op) {
    Value value = op->getResult(0);
    if (!nodes.has(value) || pins.isSliceOfProduct(value) || writers.contains(value))
      return;
    Nodes::Tree tree = nodes.operandsOf(op);
    Candidate candidate{op, shapeOf(op->getOperand(0)), tree.leaves, tree.gathered};
    if (const Search *search = pins.searches.of(op))
      candidate.reads = nodes.reads(search->operands());
    for (const Read &read : candidate.reads)
      candidate.producers.insert_range(writers.lookup(read.first));
    if (Value gate = conditions.of(op)) {
      candidate.producers.insert_range(writers.lookup(gate));
      readOutside.insert(gate);
    }

    if (isa<ConcatOp>(op) || isRenaming(op)) {
      writers[value] = candidate.producers.takeVector();
    } else if (!isElementwise(op) && !isa<Reduction>(op)) {
      startAnchor(candidate);
    } else if (!join || !joinSome(candidate)) {
      Forming &fresh = start(candidate, candidate.space);
      Shape axes = allAxes(int64_t(candidate.space.size()));
      enter(fresh, candidate, axes, {});
    }
  }

  std::list<Group> finish() {
    all.sort([](const Forming &a, const Forming &b) { return a.position < b.position; });
    std::list<Group> groups;
    for (Forming &forming : all) {
      for (auto &[value, member] : forming.group.members)
        member.stored = pins.find(value) || readOutside.contains(value);
      groups.push_back(std::move(forming.group));
    }
    return groups;
  }

private:
  Forming &start(const Candidate &candidate, ArrayRef<int64_t> space) {
    return all.emplace_back(
        Forming{{.condition = conditions.of(candidate.op), .space = Shape(space)}, ++clock});
  }

  void startAnchor(const Candidate &candidate) {
    auto made = llvm::map_to_vector(pins.slicesOf(candidate.op),
                                    [](SliceOp slice) -> Value { return slice; });
    if (const Search *search = pins.searches.of(candidate.op))
      for (ArgmaxOp result : search->results)
        made.push_back(result);
    if (made.empty())
      made.push_back(candidate.op->getResult(0));
    Forming &fresh = start(candidate, shapeOf(made[0]));
    fresh.group.anchor = candidate.op;
    if (templateFor(fresh.group).holdsRows)
      fresh.group.reduced = {rankOf(made[0]) - 1};
    for (Value value : made) {
      fresh.group.members[value] = {.index = ownIndex(value),
                                    .perRow = shapeOf(value) != shapeOf(made[0])};
      writers[value] = {&fresh};
    }
    for (Forming *producer : candidate.producers)
      producer->consumed = true;
    readOutside.insert_range(llvm::make_first_range(candidate.reads));
  }

  bool joinSome(const Candidate &candidate) {
    auto latestFirst = [](Forming *a, Forming *b) { return a->position > b->position; };
    auto producers = llvm::to_vector(candidate.producers);
    llvm::sort(producers, latestFirst);
    for (Forming *producer : producers)
      for (auto [node, index] : candidate.reads)
        if (auto *made = producer->group.members.find(node);
            made != producer->group.members.end() &&
            tryToJoin(*producer, candidate,
                      align(candidate, producer->group, index, made->second.index)))
          return true;

    for (auto [node, index] : candidate.reads)
      for (auto [sibling, theirs] : llvm::reverse(ArrayRef(readers[node]).take_back(4)))
        if (tryToJoin(*sibling, candidate, align(candidate, sibling->group, index, theirs)))
          return true;

    // Unrelated work of one module on one shape, such as that on an SSM's parameters.
    if (all.empty())
      return false;
    Group &last = all.back().group;
    return !last.anchor && ArrayRef(last.space) == candidate.space &&
           Origin::of(last.members.back().first.getLoc()).module ==
               Origin::of(candidate.op->getLoc()).module &&
           tryToJoin(all.back(), candidate, allAxes(int64_t(last.space.size())));
  }

  bool tryToJoin(Forming &forming, const Candidate &candidate, std::optional<Shape> axes) {
    Group &group = forming.group;
    if (!axes || (group.anchor && !templateFor(group).takesEpilogue) ||
        group.members.size() >= mostMembers || group.condition != conditions.of(candidate.op))
      return false;
    AffineMap index = followAxes(candidate.op->getContext(), group.space, *axes);
    Member member{.perRow = !spans(index, group.space)};
    if (member.perRow &&
        (countOf(candidate.space) != countOf(without(group.space, group.reduced)) ||
         llvm::any_of(group.reduced, [&](int64_t axis) { return index.isFunctionOfDim(axis); })))
      return false;

    size_t reads = group.reads.size();
    for (auto [node, own] : candidate.reads) {
      AffineMap seen = chainMaps(index, own);
      if (auto *made = group.members.find(node); made != group.members.end()) {
        if (seen != made->second.index || llvm::is_contained(candidate.gathered, node))
          return false;
        member.phase = std::max(member.phase, made->second.phase);
      } else if (llvm::is_contained(writers.lookup(node), &forming)) {
        return false;
      } else {
        reads += !group.reads.contains({node, seen});
      }
    }
    if (reads > mostReads)
      return false;
    if (auto reduction = dyn_cast<Reduction>(candidate.op)) {
      if (!fitReduction(reduction, group, *axes, member))
        return false;
    } else if (!member.perRow && member.phase > 0 && !mayRepeatRows(group, group.reduced)) {
      return false;
    }

    // A group that nothing reads yet can wait for the candidate's other operands.
    if (llvm::any_of(candidate.producers,
                     [&](Forming *producer) { return producer->position > forming.position; })) {
      if (forming.consumed)
        return false;
      forming.position = ++clock;
    }
    enter(forming, candidate, *axes, member);
    return true;
  }

  void enter(Forming &forming, const Candidate &candidate, ArrayRef<int64_t> axes, Member member) {
    Group &group = forming.group;
    MLIRContext *context = candidate.op->getContext();
    member.index = member.operandIndex = followAxes(context, group.space, axes);
    if (!member.perRow)
      group.phases = std::max(group.phases, member.phase + 1);
    if (auto reduction = dyn_cast<Reduction>(candidate.op)) {
      group.reduced = reducedAxes(reduction, axes);
      member.index = followAxes(context, group.space, without(axes, reduction.getAxes()));
      member.perRow = true;
      ++member.phase;
    }
    for (auto [node, own] : candidate.reads) {
      if (group.members.contains(node))
        continue;
      AffineMap seen = chainMaps(member.operandIndex, own);
      if (group.reads.insert({node, seen}) && !group.anchor)
        readers[node].emplace_back(&forming, seen);
      readOutside.insert(node);
    }
    for (Forming *producer : candidate.producers)
      producer->consumed |= producer != &forming;
    group.members[candidate.op->getResult(0)] = member;
    writers[candidate.op->getResult(0)] = {&forming};
  }

  const Pins &pins;
  const Nodes &nodes;
  const Conditions &conditions;
  bool join;
  std::list<Forming> all;
  size_t clock = 0;
  /// The groups that write each node's memory: several for a concat, and none for an argument.
  DenseMap<Value, SmallVector<Forming *, 0>> writers;
  DenseMap<Value, SmallVector<std::pair<Forming *, AffineMap>, 1>> readers;
  DenseSet<Value> readOutside;
};

} // namespace

std::list<Group> formGroups(func::FuncOp function, const Pins &pins, const Nodes &nodes,
                            const Conditions &conditions, bool join) {
  Grouper grouper(pins, nodes, conditions, join);
  for (Operation &op : function.front().without_terminator())
    grouper.visit(&op);
  return grouper.finish();
}

} // namespace mlir::ssm
