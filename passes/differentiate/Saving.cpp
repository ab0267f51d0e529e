// Each forward value is an edge whose capacity is the traffic that saving it adds: a read, and a
// write unless it is written anyway. Flow starts at the values that may not be recomputed and ends
// at those that backward reads, so a minimum cut is the cheapest set to save.

#include "passes/differentiate/Saving.h"

#include "dialect/launch/FusionRoots.h"
#include "passes/MinCut.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::ssm {
namespace {

bool isCheap(Operation *op) {
  // A branch's condition is saved, so that forward can skip values that only the branch's backward
  // needs.
  return isa<Pointwise, GatherOp, Reindexing, ConstantOp, IotaOp, ConcatOp, AsRealOp, AsComplexOp>(
             op) &&
         !isa<BranchOp>(op);
}

/// Whether `op` only presents its operand in another form, so that saving it would gain nothing.
bool isPlainView(Operation *op) {
  return isa_and_present<ArrangeOp, StridedOp, ReshapeOp, AsRealOp, AsComplexOp>(op);
}

/// The values that forward writes to memory in any case, because a product or several kernels read
/// them. Recomputing one would cost a pass over memory, and for a residual stream one pass for each
/// layer.
DenseSet<Value> writtenAnyway(func::FuncOp joint, const DenseSet<Value> &forward) {
  auto isShared = [&](Value value) {
    return llvm::count_if(value.getUsers(), [&](Operation *user) {
             return user->getNumResults() == 0 || forward.contains(user->getResult(0));
           }) > 1;
  };
  DenseSet<Value> written;
  for (Operation &op : joint.front().without_terminator()) {
    if (!forward.contains(op.getResult(0)) || isCheap(&op))
      continue;
    bool product = isa<MatrixProduct>(op);
    for (Value operand : op.getOperands().drop_back(largeOperandsOf(&op).size())) {
      bool shared = isShared(operand);
      while (Operation *producer = operand.getDefiningOp()) {
        bool widens = !product && isa<ConvertOp>(producer) &&
                      bytesOf(operand).hint() > bytesOf(producer->getOperand(0)).hint();
        if (!widens && !isPlainView(producer) && !isa<SliceOp>(producer))
          break;
        operand = producer->getOperand(0);
        shared |= isShared(operand);
      }
      if ((product || shared) && operand.getDefiningOp<Pointwise>())
        written.insert(operand);
    }
  }
  return written;
}

} // namespace

SmallVector<Value> chooseSaved(func::FuncOp joint, const DenseSet<Value> &forward) {
  DenseSet<Value> written = writtenAnyway(joint, forward);
  Network network;
  llvm::MapVector<Value, std::pair<unsigned, unsigned>> edges;
  auto addValue = [&](Value value, bool recomputable) {
    unsigned in = network.addVertex(), out = network.addVertex();
    edges[value] = {in, out};
    // An argument has to be read once more, to be copied.
    bool isWritten = written.contains(value) || value.getDefiningOp<ConcatOp>();
    int64_t passes = isWritten ? 1 : isa<BlockArgument>(value) ? 3 : 2;
    int64_t traffic = bytesOf(value).hint() * passes;
    auto product = value.getDefiningOp<MatrixProduct>();
    bool never = isPlainView(value.getDefiningOp()) || (product && product.isStoredInSlices());
    network.addEdge(in, out, never ? Network::unlimited : traffic);
    if (!recomputable)
      return network.addEdge(Network::source, in, Network::unlimited);
    // To join a concat again takes a pass, but leaves the tape smaller.
    if (value.getDefiningOp<ConcatOp>())
      network.addEdge(Network::source, in, traffic * 3 / 4);
    for (Value operand : value.getDefiningOp()->getOperands())
      if (auto *found = edges.find(operand); found != edges.end())
        network.addEdge(found->second.second, in, Network::unlimited);
  };
  auto addRead = [&](Value value) {
    if (auto *found = edges.find(value); found != edges.end())
      network.addEdge(found->second.second, Network::sink, Network::unlimited);
  };

  // Arguments that are not transient cost nothing, because the caller passes them to backward
  // unchanged.
  for (BlockArgument argument : joint.getArguments())
    if (argumentPort(argument).transient)
      addValue(argument, /*recomputable=*/false);
  for (Operation &op : joint.front().without_terminator()) {
    if (!forward.contains(op.getResult(0)))
      llvm::for_each(op.getOperands(), addRead);
    else
      for (Value value : op.getResults())
        addValue(value, isCheap(&op) && !written.contains(value));
  }
  for (auto [index, result] : llvm::enumerate(joint.front().getTerminator()->getOperands()))
    if (resultPort(joint, index).role == Role::Gradient)
      addRead(result);

  llvm::BitVector late = network.cut();
  SmallVector<Value> saved;
  for (auto [value, edge] : edges)
    if (!late[edge.first] && late[edge.second])
      saved.push_back(value);
  return saved;
}

} // namespace mlir::ssm
