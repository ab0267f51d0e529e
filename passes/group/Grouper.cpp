// Forms groups greedily, taking the fusion roots in program order. A root joins a group that
// computes or reads the same elements, if it then needs no element from another thread and the
// groups can still be ordered. Otherwise it starts a new group.

#include "passes/group/Steps.h"
#include "passes/stream/Preparing.h"

#include <list>

namespace mlir::ssm {
namespace {

/// These bound a kernel's registers, and the time to compile it. A row's own values cost little.
constexpr size_t maxMembers = 24, maxRowMembers = 48;
/// A row that is read again must still be in cache.
constexpr int64_t longestRepeatedRow = 32768;

struct OpenGroup {
  Group group;
  size_t position = 0;   ///< Groups are launched in the order of their positions.
  bool consumed = false; ///< Whether another group reads it.
  /// What the members other than the anchor read from outside, as maps from the group's space.
  DenseSet<Read> reads;
  unsigned weightOfReads = 0;
};

/// A root that is about to be put in a group.
struct Candidate {
  Operation *op;
  ArrayRef<Extent> space; ///< The shape of its operands.
  SmallVector<Read> reads;
  SmallVector<Value, 1> gathered;
  SetVector<OpenGroup *> producers;
  bool startsReductions = true; ///< Whether it may be the first reduction of a group.

  Value value() const { return op->getResult(0); }
};

/// The candidate reads some root at `own`, and the group has it at `theirs`. Maps each axis of the
/// candidate to an axis of the group so that both see the same element, if that is possible.
/// If the root is a value of one of the group's rows, the candidate's last axis may run along
/// those.
std::optional<Axes> align(const Candidate &candidate, const Group &group, AffineMap own,
                          AffineMap theirs, bool isRowValue = false) {
  Axes axes(candidate.space.size(), -1);
  for (auto [mine, other] : llvm::zip_equal(axesFollowed(own), axesFollowed(theirs)))
    if (mine >= 0 && other >= 0 && candidate.space[mine] == group.space[other])
      axes[mine] = other;
  if (isRowValue && group.reduced.size() == 1 && !axes.empty() && axes.back() < 0 &&
      candidate.space.back() == group.space[group.reduced[0]])
    axes.back() = group.reduced[0];
  for (auto [axis, size] : llvm::zip_equal(axes, candidate.space))
    if (size > 1 && (axis < 0 || llvm::count(axes, axis) > 1))
      return std::nullopt;
  return axes;
}

bool isFull(const Group &group) {
  size_t perRow =
      llvm::count_if(group.members, [](const auto &each) { return each.second.perRow; });
  return perRow >= maxRowMembers || group.members.size() - perRow >= maxMembers;
}

/// A group can pass over its rows more than once if they are short, and no kept axis follows them.
bool mayRepeatRows(const Group &group, ArrayRef<int64_t> reduced) {
  return countOf(picked(group.space, reduced)).hint() <= longestRepeatedRow &&
         countOf(ArrayRef(group.space).drop_front(reduced.back() + 1)) == 1;
}

/// The axes of the group that a reduction combines, given the group's axis for each of its own.
Axes reducedAxes(Reduction op, ArrayRef<int64_t> axes) {
  Axes reduced = picked(axes, op.getAxes());
  llvm::erase(reduced, -1);
  llvm::sort(reduced);
  return reduced;
}

/// Moves a reduction to the first phase whose other reductions combine values in the same way.
/// Returns false if the group cannot take it.
bool fitReduction(Reduction op, const Group &group, ArrayRef<int64_t> axes, Member &member) {
  Axes reduced = reducedAxes(op, axes);
  if (group.anchor && (group.rules().epilogue != Epilogue::PointwiseAndRowReductions ||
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
  Grouper(const Clusters &clusters, const Placements &placements, FusionRoots &roots,
          const Conditions &conditions, DenseSet<Value> ofWeights, bool fuse)
      : clusters(clusters), placements(placements), roots(roots), conditions(conditions),
        ofWeights(std::move(ofWeights)), fuse(fuse) {}

  void visit(Operation *op) {
    Value value = op->getResult(0);
    if (!roots.has(value) || placements.isResultPiece(value) || writers.contains(value))
      return;
    Candidate candidate = candidateFor(op);
    if (isa<ConcatOp>(op) || isAliasingReshape(op)) {
      writers[value] = candidate.producers.takeVector();
    } else if (!isElementwise(op) && !isa<Reduction>(op)) {
      startAnchor(candidate);
    } else if (!fuse || !joinExisting(candidate)) {
      if (auto sum = dyn_cast<SumOp>(op); sum && fuse && sumRowsFirst(sum))
        candidate = candidateFor(op);
      enter(start(candidate, candidate.space), candidate, allAxes(candidate.space.size()), {});
    }
  }

  std::vector<Group> finish() {
    all.sort([](const OpenGroup &a, const OpenGroup &b) { return a.position < b.position; });
    std::vector<Group> groups;
    for (OpenGroup &open : all) {
      for (auto &[value, member] : open.group.members)
        member.stored = placements.has(value) || readOutside.contains(value);
      groups.push_back(std::move(open.group));
    }
    return groups;
  }

private:
  Candidate candidateFor(Operation *op) {
    FusionRoots::Tree tree = roots.operandsOf(op);
    Candidate candidate{op, shapeOf(isa<Evaluated>(op) ? op->getResult(0) : op->getOperand(0)),
                        tree.leaves, tree.gathered};
    if (clusters.anchoredAt(op))
      candidate.reads = clusters.readsOf(op, roots);
    for (const Read &read : candidate.reads)
      candidate.producers.insert_range(writers.lookup(read.first));
    if (Value condition = conditions.lookup(op)) {
      candidate.producers.insert_range(writers.lookup(condition));
      readOutside.insert(condition);
    }
    return candidate;
  }

  /// A sum over many rows, such as a loss, may find a group that already passes over each of them.
  /// That then sums each row, and `sum` is left with those totals.
  bool sumRowsFirst(SumOp sum) {
    Value terms = sum.getSource();
    Axes axes(sum.getAxes());
    if (axes.size() < 2 || axes.back() != rankOf(terms) - 1 || conditions.lookup(sum) ||
        ofWeights.contains(sum))
      return false;
    OpBuilder builder(sum);
    auto rows = SumOp::create(builder, sum.getLoc(), terms, ArrayRef(axes.back()));
    Candidate candidate = candidateFor(rows);
    candidate.startsReductions = false;
    if (!joinExisting(candidate)) {
      rows.erase();
      return false;
    }
    roots.insert(rows);
    sum.getSourceMutable().assign(rows);
    sum.setAxes(ArrayRef(axes).drop_back());
    return true;
  }

  OpenGroup &start(const Candidate &candidate, ArrayRef<Extent> space) {
    return all.emplace_back(OpenGroup{
        {.condition = conditions.lookup(candidate.op), .space = Shape(space)}, ++lastPosition});
  }

  void startAnchor(const Candidate &candidate) {
    auto made = llvm::map_to_vector(placements.piecesOf(candidate.op),
                                    [](SliceOp slice) -> Value { return slice; });
    if (const Cluster *cluster = clusters.anchoredAt(candidate.op))
      for (Operation *result : cluster->results)
        made.push_back(result->getResult(0));
    bool separate = made.empty();
    if (separate)
      llvm::append_range(made, candidate.op->getResults());
    OpenGroup &fresh = start(candidate, shapeOf(made[0]));
    fresh.group.anchor = cast<KernelLowering>(candidate.op);
    if (fresh.group.rules().epilogue == Epilogue::PointwiseAndRowReductions)
      fresh.group.reduced = {rankOf(made[0]) - 1};
    for (Value value : made) {
      // An op's later results do not follow the axes of its first.
      AffineMap index =
          separate && value != made[0]
              ? followAxes(value.getContext(), shapeOf(made[0]), Axes(rankOf(value), -1))
              : ownIndex(value);
      fresh.group.members[value] = {.index = index, .perRow = shapeOf(value) != shapeOf(made[0])};
      writers[value] = {&fresh};
    }
    for (OpenGroup *producer : candidate.producers)
      producer->consumed = true;
    readOutside.insert_range(llvm::make_first_range(candidate.reads));
  }

  bool joinExisting(const Candidate &candidate) {
    auto latestFirst = [](OpenGroup *a, OpenGroup *b) { return a->position > b->position; };
    auto producers = llvm::to_vector(candidate.producers);
    llvm::sort(producers, latestFirst);
    for (OpenGroup *producer : producers)
      for (auto [root, index] : candidate.reads)
        if (auto *made = producer->group.members.find(root);
            made != producer->group.members.end() &&
            tryToJoin(
                *producer, candidate,
                align(candidate, producer->group, index, made->second.index, made->second.perRow)))
          return true;

    // Groups that read the same root can share the load.
    for (auto [root, index] : candidate.reads)
      for (auto [sibling, theirs] : llvm::reverse(ArrayRef(readers[root]).take_back(4)))
        if (inSameCheckpoint(sibling->group, candidate.value()) &&
            tryToJoin(*sibling, candidate, align(candidate, sibling->group, index, theirs)))
          return true;

    // Unrelated ops of one module with one shape, as on an SSM's parameters, also share a launch.
    if (all.empty())
      return false;
    Group &last = all.back().group;
    return !last.anchor && inSameCheckpoint(last, candidate.value()) &&
           ArrayRef(last.space) == candidate.space &&
           Origin::of(last.members.back().first.getLoc()).module ==
               Origin::of(candidate.op->getLoc()).module &&
           tryToJoin(all.back(), candidate, allAxes(last.space.size()));
  }

  bool tryToJoin(OpenGroup &open, const Candidate &candidate, std::optional<Axes> axes) {
    Group &group = open.group;
    if (!axes || group.rules().epilogue == Epilogue::None || isFull(group) ||
        group.condition != conditions.lookup(candidate.op) ||
        ofWeights.contains(group.members.front().first) != ofWeights.contains(candidate.value()))
      return false;
    AffineMap index = followAxes(candidate.op->getContext(), group.space, *axes);
    Member member{.perRow = !spans(index, group.space)};
    if (member.perRow &&
        (countOf(candidate.space) != countOf(without(group.space, group.reduced)) ||
         llvm::any_of(group.reduced, [&](int64_t axis) { return index.isFunctionOfDim(axis); })))
      return false;

    unsigned weight = open.weightOfReads;
    for (auto [root, own] : candidate.reads) {
      AffineMap seen = chainMaps(index, own);
      if (auto *made = group.members.find(root); made != group.members.end()) {
        if (seen != made->second.index || llvm::is_contained(candidate.gathered, root))
          return false;
        member.phase = std::max(member.phase, made->second.phase);
      } else if (llvm::is_contained(writers.lookup(root), &open)) {
        return false;
      } else {
        weight += open.reads.contains({root, seen}) ? 0 : loadWeight(seen, group);
      }
    }
    if (weight > maxLoadWeight)
      return false;
    if (auto reduction = dyn_cast<Reduction>(candidate.op)) {
      if ((group.reduced.empty() && !candidate.startsReductions) ||
          !fitReduction(reduction, group, *axes, member))
        return false;
    } else if (!member.perRow && member.phase > 0 && !mayRepeatRows(group, group.reduced)) {
      return false;
    }

    // A group that nothing reads yet can move down, past the candidate's other producers.
    if (llvm::any_of(candidate.producers,
                     [&](OpenGroup *producer) { return producer->position > open.position; })) {
      if (open.consumed || !inSameCheckpoint(group, candidate.value()))
        return false;
      open.position = ++lastPosition;
    }
    enter(open, candidate, *axes, member);
    return true;
  }

  void enter(OpenGroup &open, const Candidate &candidate, ArrayRef<int64_t> axes, Member member) {
    Group &group = open.group;
    MLIRContext *context = candidate.op->getContext();
    AffineMap operandIndex = member.index = followAxes(context, group.space, axes);
    if (!member.perRow)
      group.phases = std::max(group.phases, member.phase + 1);
    if (auto reduction = dyn_cast<Reduction>(candidate.op)) {
      group.reduced = reducedAxes(reduction, axes);
      member.index = followAxes(context, group.space, without(axes, reduction.getAxes()));
      member.operandIndex = operandIndex;
      member.perRow = true;
      ++member.phase;
    }
    for (auto [root, own] : candidate.reads) {
      if (group.members.contains(root))
        continue;
      AffineMap seen = chainMaps(operandIndex, own);
      readOutside.insert(root);
      if (!open.reads.insert({root, seen}).second)
        continue;
      open.weightOfReads += loadWeight(seen, group);
      if (!group.anchor)
        readers[root].emplace_back(&open, seen);
    }
    for (OpenGroup *producer : candidate.producers)
      producer->consumed |= producer != &open;
    group.members[candidate.value()] = member;
    writers[candidate.value()] = {&open};
  }

  const Clusters &clusters;
  const Placements &placements;
  FusionRoots &roots;
  const Conditions &conditions;
  DenseSet<Value> ofWeights; ///< A stream computes these once, so they share no group with others.
  bool fuse;
  std::list<OpenGroup> all;
  size_t lastPosition = 0;
  /// The groups that write each root's memory: several for a concat, and none for an argument.
  DenseMap<Value, SmallVector<OpenGroup *, 0>> writers;
  /// The groups with no anchor that read each root, and the map through which they do.
  DenseMap<Value, SmallVector<std::pair<OpenGroup *, AffineMap>, 1>> readers;
  DenseSet<Value> readOutside; ///< The roots that another group reads, which must be stored.
};

} // namespace

std::vector<Group> formGroups(func::FuncOp function, const Clusters &clusters,
                              const Placements &placements, FusionRoots &roots,
                              const Conditions &conditions, bool fuse) {
  Grouper grouper(clusters, placements, roots, conditions, valuesOfWeights(function), fuse);
  for (Operation &op : function.front().without_terminator())
    grouper.visit(&op);
  return grouper.finish();
}

} // namespace mlir::ssm
