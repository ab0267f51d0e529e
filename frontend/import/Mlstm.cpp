// The mLSTM, which adapters and ssmc.nn.functional put into a graph as one node.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {

static Results mlstm(const Node &n) {
  auto x = llvm::map_to_vector(
      ArrayRef<StringRef>{"q", "k", "v", "log_input", "log_forget", "c", "n", "m"},
      [&](StringRef key) { return n.tensor(key); });
  auto op = MlstmOp::create(*n.site.builder, n.site.location, x[0], x[1], x[2], x[3], x[4], x[5],
                            x[6], x[7], APFloat(n.real("eps")), n.arg("bounded").flag(),
                            !n.arg("normalized").flag(), n.flag("detached"));
  return {n.site(op.getH()), n.site(op.getLastC()), n.site(op.getLastN()), n.site(op.getLastM())};
}

void addMlstm(Lowerings &table) { table["ssmc.mlstm"] = {mlstm}; }

} // namespace mlir::ssm::importer
