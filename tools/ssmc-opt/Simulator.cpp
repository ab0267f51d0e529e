#include "tools/ssmc-opt/Simulator.h"

#include "tools/ssmc-opt/Formulas.h"

namespace mlir::ssm {
namespace {

template <class Op>
void makeRoom(func::FuncOp function, std::vector<double> &bytes) {
  for (Op buffer : function.getOps<Op>())
    bytes.resize(std::max<size_t>(bytes.size(), buffer.getAtAttr().getInt() + bytesOf(buffer)),
                 NAN);
}

} // namespace

double &Simulator::cell(Value buffer, int64_t index) {
  int64_t byte = index * bytesOf(elementOf(buffer));
  if (auto alloc = buffer.getDefiningOp<AllocOp>();
      alloc && !isa<InTilesLaunch>(alloc->getParentOp()))
    return scratch.at(alloc.getAtAttr().getInt() + byte);
  if (auto slot = buffer.getDefiningOp<TapeOp>())
    return tape.at(slot.getAtAttr().getInt() + byte);
  return arguments.try_emplace(buffer, countOf(buffer), NAN).first->second.at(index);
}

LogicalResult Simulator::run(func::FuncOp function) {
  scratch.clear();
  makeRoom<AllocOp>(function, scratch);
  makeRoom<TapeOp>(function, tape);
  for (Launch launch : function.getOps<Launch>())
    if (failed(applyFormula(*this, launch)))
      return failure();
  return success();
}

} // namespace mlir::ssm
