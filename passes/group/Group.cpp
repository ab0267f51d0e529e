// Decides which values each launch computes, and appends that to the function as a schedule. The
// steps are: clusters, placements, fusion roots, conditions, and then the groups themselves.

#include "passes/Passes.h"
#include "passes/Simplify.h"
#include "passes/group/Steps.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_GROUPPASS
#include "SsmPasses.h.inc"

Clusters::Clusters(func::FuncOp function, ssmc::Target target, bool fuse) {
  llvm::SmallSetVector<OperationName, 1> kinds;
  for (FusesProducers op : function.getOps<FusesProducers>())
    kinds.insert(op->getName());
  for (OperationName kind : kinds)
    for (Cluster &cluster :
         kind.getInterface<FusesProducers>()->formClusters(function.front(), target, fuse)) {
      producers.insert_range(cluster.producers);
      byAnchor[cluster.results.front()] = cluster;
    }
  if (!byAnchor.empty())
    eraseUnused(function);
}

namespace {

void addSchedule(func::FuncOp function, const Branches &branches, ssmc::Target target, bool fuse) {
  Clusters clusters(function, target, fuse);
  Placements placements(function, clusters, fuse);
  FusionRoots roots = chooseRoots(function, clusters, placements, fuse);
  Schedule schedule(function);
  schedule.groups = formGroups(function, clusters, placements, roots,
                               branches.conditionsOf(function, clusters), fuse);
  for (const auto &[value, placement] : placements.all())
    if (placement.strides)
      schedule.strides[value] = *placement.strides;
  schedule.write();
}

struct GroupPass : impl::GroupPassBase<GroupPass> {
  using GroupPassBase::GroupPassBase;

  LogicalResult run(ModuleOp module) override {
    for (auto function : module.getOps<func::FuncOp>())
      for (Operation &op : function.getOps())
        if (!isElementwise(&op) && !isa<Reduction, Reindexing, KernelLowering, ConcatOp, ConstantOp,
                                        IotaOp, ScheduleOp, func::ReturnOp>(op))
          return op.emitOpError("has no kernel, so an earlier pass must decompose it");
    auto forward = module.lookupSymbol<func::FuncOp>("forward");
    Branches branches(module);
    if (forward && !scheduleOf(forward))
      branches.simplifySelects();
    // Backward copies a saved value whose layout does not suit it, so it needs forward's layouts.
    bool backwardWaits = forward && !hasLayouts(forward);
    for (auto function : module.getOps<func::FuncOp>())
      if (!scheduleOf(function) && !(backwardWaits && function.getName() == "backward"))
        addSchedule(function, branches, {target, sm}, join);
    return success();
  }
};

} // namespace
} // namespace mlir::ssm
