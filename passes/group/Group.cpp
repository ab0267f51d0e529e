// Decides which values each launch computes, and appends that to the function as a schedule. The
// steps are: clusters, placements, fusion roots, conditions, groups, and then recomputation.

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

SmallVector<Read> Clusters::readsOf(Operation *anchor, const FusionRoots &roots) const {
  const Cluster *cluster = anchoredAt(anchor);
  if (!cluster)
    return roots.operandsOf(anchor).leaves;
  SmallVector<Value> operands(cluster->base->getOperands());
  for (Operation *result : cluster->results)
    llvm::append_range(operands, result->getOperands());
  return roots.treeOf(operands).leaves;
}

namespace {

/// merge(convert(x))  ->  convert(merge(x)) for the operand of a kernel's stage. A merge needs its
/// own operand in memory, where `x` is narrower or is likely to be already.
void convertAfterMerging(func::FuncOp function) {
  auto isStaged = [](OpOperand &use) {
    auto kernel = dyn_cast<KernelLowering>(use.getOwner());
    return kernel && use.getOperandNumber() >= kernel.fusionRules().storedOperands;
  };
  for (ReshapeOp merge : llvm::to_vector(function.getOps<ReshapeOp>())) {
    if (!isAliasingReshape(merge) || !llvm::all_of(merge->getUses(), isStaged))
      continue;
    IRRewriter rewriter(merge);
    auto merged = [&](auto &self, Value value) -> Term {
      auto convert = value.getDefiningOp<ConvertOp>();
      if (convert && (bytesOf(elementOf(convert.getA())) < bytesOf(elementOf(value)) ||
                      !convert.getA().hasOneUse()))
        return self(self, convert.getA()).to(elementOf(value));
      return OpSite(rewriter, merge.getLoc())(value).reshape(shapeOf(merge));
    };
    rewriter.replaceOp(merge, merged(merged, merge.getSource()));
  }
  eraseUnused(function);
}

void addSchedule(func::FuncOp function, const Branches &branches, ssmc::Target target, bool fuse) {
  convertAfterMerging(function);
  Clusters clusters(function, target, fuse);
  Placements placements(function, clusters, fuse);
  FusionRoots roots = chooseRoots(function, clusters, placements, fuse);
  Schedule schedule(function);
  schedule.groups = formGroups(function, clusters, placements, roots,
                               branches.conditionsOf(function, clusters), fuse);
  if (fuse && !function.isPrivate()) // The values of a loop's step stay in cache.
    recomputeCheapRoots(schedule.groups, function, clusters, placements, roots, target);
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
