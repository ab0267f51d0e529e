// The mLSTM, which adapters and ssmc.nn.functional put into a graph as one node.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

Results mlstm(const Node &n) {
  auto operands = llvm::map_to_vector(
      ArrayRef<StringRef>{"q", "k", "v", "log_input", "log_forget", "c", "n", "m"},
      [&](StringRef key) { return n.tensor(key); });
  Results parts;
  for (auto [part, like] : {std::pair("h", 2), {"c", 5}, {"n", 6}, {"m", 7}})
    parts.push_back(n.site.make<MlstmOp>(
        operands[like].shape(), operands[like].element(), operands[0], operands[1], operands[2],
        operands[3], operands[4], operands[5], operands[6], operands[7], StringRef(part),
        APFloat(n.real("eps")), n.arg("bounded").flag(), !n.arg("normalized").flag(),
        n.has("detached") && n.arg("detached").flag()));
  return parts;
}

} // namespace

void addMlstm(Lowerings &table) { table["ssmc.mlstm"] = {mlstm}; }

} // namespace mlir::ssm::importer
