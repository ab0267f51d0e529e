#include "passes/stream/Preparing.h"

#include "passes/stream/Stream.h"

namespace mlir::ssm {
namespace {

constexpr StringLiteral preparesAttribute = "ssm.prepares";

bool isStreamForward(func::FuncOp function) {
  return function.getName() == "forward" && streamFormOf(function->getParentOfType<ModuleOp>());
}

bool isWeight(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return false;
  Port port = argumentPort(argument);
  return port.role == Role::Input && port.kind != "input";
}

bool holdsFormula(Attribute attribute) {
  if (auto list = dyn_cast<DenseI64ArrayAttr>(attribute))
    return llvm::any_of(asExtents(list), std::mem_fn(&Extent::isSymbolic));
  if (auto number = dyn_cast<IntegerAttr>(attribute))
    return number.getType().isInteger(64) && Extent(number.getInt()).isSymbolic();
  auto real = dyn_cast<FloatAttr>(attribute);
  return real && Real(real.getValueAsDouble()).isSymbolic();
}

bool dependsOnSizes(Operation *root) {
  auto isSymbolic = [](Type type) {
    return llvm::any_of(shapeOf(type), std::mem_fn(&Extent::isSymbolic));
  };
  bool found = false;
  root->walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](Attribute each) { found |= holdsFormula(each); });
    found |= llvm::any_of(op->getResultTypes(), isSymbolic) ||
             llvm::any_of(op->getOperandTypes(), isSymbolic);
  });
  return found;
}

/// The buffers from outside a launch that it uses, and whether it writes each.
llvm::MapVector<Value, bool> buffersOf(Launch launch) {
  llvm::MapVector<Value, bool> buffers;
  launch.walk([&](Operation *op) {
    auto argument = dyn_cast<BufferArgument>(op);
    for (Value operand : op->getOperands())
      if (operand.getParentBlock() == launch->getBlock())
        buffers[operand] |= isa<StoreOp>(op) || (argument && argument.getWritten());
  });
  return buffers;
}

} // namespace

DenseSet<Value> valuesOfWeights(func::FuncOp function) {
  if (!isStreamForward(function))
    return {};
  DenseSet<Value> ofWeights, varying;
  for (Value argument : function.getArguments())
    (isWeight(argument) ? ofWeights : varying).insert(argument);
  for (Operation &op : function.front().without_terminator()) {
    auto readsFrom = [&](const DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(), [&](Value x) { return values.contains(x); });
    };
    if (readsFrom(varying) || dependsOnSizes(&op))
      varying.insert_range(op.getResults());
    else if (readsFrom(ofWeights))
      ofWeights.insert_range(op.getResults());
  }
  return ofWeights;
}

bool isReadInEachBlock(Value value, const DenseSet<Value> &ofWeights) {
  return ofWeights.contains(value) && llvm::any_of(value.getUsers(), [&](Operation *user) {
           return user->getNumResults() == 0 || !ofWeights.contains(user->getResult(0)) ||
                  (isa<Reindexing>(user) && isReadInEachBlock(user->getResult(0), ofWeights));
         });
}

SetVector<Value> hoistPreparingLaunches(func::FuncOp function) {
  if (!isStreamForward(function))
    return {};
  auto launches = llvm::to_vector(function.getOps<Launch>());
  auto buffers = llvm::map_to_vector(launches, buffersOf);

  // The pieces of a concat share a buffer, so a later launch can show that an earlier one varies.
  DenseSet<Value> varying;
  DenseSet<Operation *> repeated;
  for (size_t known = -1; known != repeated.size();) {
    known = repeated.size();
    for (auto [launch, own] : llvm::zip_equal(launches, buffers)) {
      auto varies = [&](Value buffer) {
        return varying.contains(buffer) || !(isWeight(buffer) || buffer.getDefiningOp<AllocOp>());
      };
      if (!repeated.contains(launch) &&
          (launch.getCondition() || llvm::any_of(own.keys(), varies) || dependsOnSizes(launch))) {
        repeated.insert(launch);
        for (auto [buffer, written] : own)
          if (written)
            varying.insert(buffer);
      }
    }
  }

  SetVector<Value> kept;
  for (auto [launch, own] : llvm::zip_equal(launches, buffers)) {
    if (!repeated.contains(launch)) {
      launch->setDiscardableAttr(preparesAttribute, UnitAttr::get(function.getContext()));
      continue;
    }
    launch->moveBefore(function.front().getTerminator());
    for (Value buffer : own.keys())
      if (buffer.getDefiningOp<AllocOp>() && !varying.contains(buffer))
        kept.insert(buffer);
  }
  return kept;
}

int64_t countPreparingLaunches(func::FuncOp function) {
  return llvm::count_if(function.getOps<Launch>(),
                        [](Launch launch) { return launch->hasAttr(preparesAttribute); });
}

} // namespace mlir::ssm
