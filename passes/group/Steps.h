// The later steps of the group pass. Group.cpp lists them all.
#pragma once

#include "dialect/launch/Schedule.h"
#include "passes/group/Branches.h"
#include "passes/group/Placements.h"

namespace mlir::ssm {

/// A kernel's loads are bounded, for its registers and its arguments. One that is broadcast, such
/// as a row's total, takes less of the bound.
constexpr unsigned maxLoadWeight = 72;
inline unsigned loadWeight(AffineMap index, const Group &group) {
  return spans(index, group.space) ? 3 : 1;
}

/// Work that moved to another checkpointed region's time would keep its values alive until then.
inline bool inSameCheckpoint(const Group &group, Value value) {
  return Origin::of(group.members.front().first.getLoc()).checkpoints ==
         Origin::of(value.getLoc()).checkpoints;
}

/// Without `fuse`, every op that computes anything is a root.
FusionRoots chooseRoots(func::FuncOp function, const Clusters &clusters,
                        const Placements &placements, bool fuse);

/// Returns the groups, each after all that it reads. Without `fuse`, each has one op. It may
/// split a sum in two, which adds a root.
std::vector<Group> formGroups(func::FuncOp function, const Clusters &clusters,
                              const Placements &placements, FusionRoots &roots,
                              const Conditions &conditions, bool fuse);

/// Removes from `groups` the stored roots that their readers had better compute again.
void recomputeCheapRoots(std::vector<Group> &groups, func::FuncOp function,
                         const Clusters &clusters, const Placements &placements,
                         const FusionRoots &roots, ssmc::Target target);

} // namespace mlir::ssm
