// The mLSTM, which adapters and ssmc.nn.functional put into a graph as one node.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

Results mlstm(const Node &n) {
  auto operands = llvm::map_to_vector(
      ArrayRef<StringRef>{"q", "k", "v", "log_input", "log_forget", "c", "n", "m"},
      [&](StringRef key) { return n.tensor(key); });
  auto op =
      MlstmOp::create(*n.site.builder, n.site.location, operands[0], operands[1], operands[2],
                      operands[3], operands[4], operands[5], operands[6], operands[7],
                      APFloat(n.real("eps")), n.arg("bounded").flag(), !n.arg("normalized").flag(),
                      n.has("detached") && n.arg("detached").flag());
  return {n.site(op.getH()), n.site(op.getLastC()), n.site(op.getLastN()), n.site(op.getLastM())};
}

} // namespace

void addMlstm(Lowerings &table) { table["ssmc.mlstm"] = {mlstm}; }

} // namespace mlir::ssm::importer
