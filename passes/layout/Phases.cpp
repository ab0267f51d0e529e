#include "passes/layout/Phases.h"

#include "dialect/launch/Stage.h"

namespace mlir::ssm {

/// On a GPU, a block can hold a strip of short columns in L1. The CPU's stages would work out what
/// follows from a column's totals, such as a root of its variance, again for each element.
unsigned countPasses(const Group &group, int64_t inner, ssmc::Target target) {
  constexpr int64_t longestRepeatedColumn = 1024;
  bool repeats = group.anchor || llvm::is_contained(group.reduced, inner) ||
                 (target == ssmc::Target::Cuda &&
                  extentOf(group.space, group.reduced).hint() <= longestRepeatedColumn);
  return repeats ? 1 : group.phases;
}

SmallVector<Group, 1> separatePhases(Group group, ssmc::Target target) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  if (group.runsAlongRows() || countPasses(group, group.order->back(), target) == 1)
    return {std::move(group)};
  SmallVector<Group, 1> parts(
      group.phases, {.condition = group.condition, .space = group.space, .order = group.order});
  for (auto [value, member] : group.members) {
    if (!member.perRow && !member.stored)
      continue; // Each phase that uses it computes it again.
    bool followsPhase = member.perRow && member.phase > 0;
    Group &part = parts[member.phase - followsPhase];
    member.phase = followsPhase;
    member.stored = true;
    part.members[value] = member;
    if (member.perRow)
      part.reduced = group.reduced;
  }
  llvm::erase_if(parts, [](const Group &part) { return part.members.empty(); });
  return parts;
}

} // namespace mlir::ssm
