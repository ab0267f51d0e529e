// A group with several phases relies on finding its elements in cache again. Where its loop order
// rules that out, each phase becomes a group of its own.
#pragma once

#include "dialect/launch/Schedule.h"

namespace mlir::ssm {

/// How often `group` fetches its elements from memory, if `inner` is its innermost axis.
unsigned countPasses(const Group &group, int64_t inner, ssmc::Target target);

/// Returns `group`, or the groups that take its place. Each has the group's order.
SmallVector<Group, 1> separatePhases(Group group, ssmc::Target target);

} // namespace mlir::ssm
