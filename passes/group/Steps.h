// The last two steps of the group pass. Group.cpp lists them all.
#pragma once

#include "dialect/launch/Schedule.h"
#include "passes/group/Branches.h"
#include "passes/group/Placements.h"

namespace mlir::ssm {

/// Without `fuse`, every op that computes anything is a root.
FusionRoots chooseRoots(func::FuncOp function, const Clusters &clusters,
                        const Placements &placements, bool fuse);

/// Returns the groups, each after all that it reads. Without `fuse`, each has one op.
std::vector<Group> formGroups(func::FuncOp function, const Clusters &clusters,
                              const Placements &placements, const FusionRoots &roots,
                              const Conditions &conditions, bool fuse);

} // namespace mlir::ssm
