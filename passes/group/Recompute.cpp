// Roots are chosen before anyone knows which launch reads them. Once the groups are formed, this
// takes back each stored root that its readers can compute again for less than its write and reads.

#include "passes/group/Steps.h"
#include "passes/stream/Preparing.h"

namespace mlir::ssm {
namespace {

/// This bounds a kernel's registers, and the time to compile it.
constexpr unsigned maxOps = 256;

/// The bytes that memory moves in the time of one unit of `Pointwise::cost`.
double bytesForUnitOfWork(ssmc::Target target) { return target == ssmc::Target::Cuda ? 0.15 : 1; }

class Recomputer {
public:
  Recomputer(std::vector<Group> &groups, const Clusters &clusters, const Placements &placements,
             const FusionRoots &roots, ssmc::Target target)
      : groups(groups), placements(placements), loaded(roots), target(target) {
    for (Group &group : groups) {
      for (const auto &[value, member] : group.members) {
        groupOf[value] = &group;
        if (isElementwise(value.getDefiningOp()) && !member.stored && !member.perRow)
          loaded.erase(value);
      }
      pinned.insert(group.condition);
      if (group.anchor)
        pinned.insert_range(llvm::make_first_range(clusters.readsOf(group.anchor, roots)));
    }
    for (Group &group : groups)
      noteReads(group);
  }

  void consider(Value root) {
    Group *own = groupOf.lookup(root);
    Member *member = own ? &own->members[root] : nullptr;
    if (!member || !member->stored || member->perRow || !isElementwise(root.getDefiningOp()) ||
        isa<BranchOp>(root.getDefiningOp()) || placements.has(root) || pinned.contains(root))
      return;
    SmallVector<Group *> affected(readers[root].getArrayRef());
    llvm::erase_if(affected, [](Group *group) { return group->members.empty(); });
    if (llvm::any_of(affected, [&](Group *group) { return !inSameCheckpoint(*group, root); }))
      return;
    affected.push_back(own);
    double before = costOf(affected);

    member->stored = false;
    loaded.erase(root);
    SmallVector<Member *> newlyStored;
    for (const Read &leaf : loaded.treeOf(root).leaves)
      if (auto *found = own->members.find(leaf.first);
          found != own->members.end() && !std::exchange(found->second.stored, true))
        newlyStored.push_back(&found->second);

    // The margin keeps a near tie from going another way at each size.
    if (costOf(affected) < before - double(countOf(root).hint()) / 2) {
      dissolve(root);
      for (Group *group : affected)
        noteReads(*group);
      return;
    }
    member->stored = true;
    loaded.insert(root);
    for (Member *leaf : newlyStored)
      leaf->stored = false;
  }

  void finish() {
    for (Group &group : groups) {
      group.phases = 1;
      for (const auto &[value, member] : group.members)
        if (!member.perRow || value.getDefiningOp<Reduction>())
          group.phases = std::max(group.phases, member.phase + !member.perRow);
    }
    std::erase_if(groups, [](const Group &group) { return group.members.empty(); });
  }

private:
  /// What the stages of `group` compute, with maps from its space.
  FusionRoots::Tree treeOf(const Group &group) const {
    SmallVector<FusionRoots::User> users;
    for (const auto &[value, member] : group.members)
      if (Operation *op = value.getDefiningOp(); isa<Reduction>(op))
        users.emplace_back(op, member.operandIndex);
      else if (isElementwise(op) && loaded.has(value))
        users.emplace_back(op, member.index);
    FusionRoots::Tree tree = loaded.operandsOf(users);
    llvm::erase_if(tree.leaves, [&](Read leaf) { return group.members.contains(leaf.first); });
    return tree;
  }

  void noteReads(Group &group) {
    for (const Read &leaf : treeOf(group).leaves)
      readers[leaf.first].insert(&group);
  }

  /// In bytes. Values that are broadcast stay in cache, and are not counted.
  double costOf(ArrayRef<Group *> some) const {
    double total = 0;
    for (const Group *group : some) {
      FusionRoots::Tree tree = treeOf(*group);
      int64_t count = countOf(group->space).hint();
      DenseMap<Value, int64_t> moved;
      double weight = 0;
      for (auto [leaf, index] : tree.leaves) {
        moved[leaf] += spans(index, group->space) ? count : 0;
        weight += loadWeight(index, *group);
      }
      for (const auto &[value, member] : group->members)
        moved[value] = member.stored && !member.perRow ? count : 0;
      for (auto [value, elements] : moved)
        total += double(std::min(elements * bytesOf(elementOf(value)), bytesOf(value).hint()));
      // A kernel that outgrows a bound costs more than any one root can save.
      constexpr double forEachExcess = 64;
      double excess =
          std::max(0.0, weight - maxLoadWeight) + std::max(0.0, double(tree.size) - maxOps);
      total += double(count) *
               (bytesForUnitOfWork(target) * tree.cost * group->phases + forEachExcess * excess);
    }
    return total;
  }

  /// Takes `root` out of its group, with the members that it is made of and that are never stored.
  void dissolve(Value root) {
    llvm::SmallSetVector<Value, 16> parts;
    parts.insert(root);
    for (size_t next = 0; next < parts.size(); ++next) {
      Value part = parts[next];
      if (loaded.has(part))
        continue;
      parts.insert_range(part.getDefiningOp()->getOperands());
      if (Group *group = groupOf.lookup(part)) {
        group->members.erase(part);
        groupOf.erase(part);
      }
    }
  }

  std::vector<Group> &groups;
  const Placements &placements;
  /// The roots that a stage loads, or takes from its template.
  FusionRoots loaded;
  ssmc::Target target;
  DenseMap<Value, Group *> groupOf;
  DenseMap<Value, llvm::SmallSetVector<Group *, 2>> readers;
  /// Conditions, and what anchors read: a template may call an operand's stage many times.
  DenseSet<Value> pinned;
};

} // namespace

void recomputeCheapRoots(std::vector<Group> &groups, func::FuncOp function,
                         const Clusters &clusters, const Placements &placements,
                         const FusionRoots &roots, ssmc::Target target) {
  Recomputer recomputer(groups, clusters, placements, roots, target);
  DenseSet<Value> ofWeights = valuesOfWeights(function);
  for (Operation &op : function.front().without_terminator())
    if (!ofWeights.contains(op.getResult(0)))
      recomputer.consider(op.getResult(0));
  recomputer.finish();
}

} // namespace mlir::ssm
