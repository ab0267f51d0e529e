// Loops, and the scans that adapters and ssmc.nn.functional put into a graph as single nodes.

#include "dialect/ops/loop/Loop.h"
#include "frontend/import/Node.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::ssm::importer {
namespace {

SmallVector<Term> tensorList(const Node &n, const Json &references) {
  return llvm::map_to_vector(references.items(),
                             [&](const Json &reference) { return n.tensor(reference); });
}

Results loop(const Node &n) {
  Json body = n.json["body"];
  Extent steps = n.bounded(n.arg("steps").extent());
  SmallVector<Term> initial = tensorList(n, n.arg("initial")),
                    sequences = tensorList(n, n.arg("sequences"));
  for (Term sequence : sequences)
    n.require(sequence.rank() > 0 && isEqual(sequence.size(0), steps),
              "a slice of each sequence a step");
  sequences.push_back(n.site.iota(steps, 0));

  size_t results = 0;
  auto step = [&](ArrayRef<Term> carried, ArrayRef<Term> sliced) {
    auto define = [&](StringRef key, ArrayRef<Term> terms) {
      std::vector<Json> names = body[key].items();
      n.require(names.size() == terms.size(), "a name for each value that is " + key);
      for (auto [name, term] : llvm::zip_equal(names, terms))
        n.scope.define(name, term);
    };
    define("carried", carried);
    define("sliced", sliced.drop_back());
    Term number = sliced.back();
    llvm::SaveAndRestore<Value> inLoop(
        n.scope.step,
        n.scope.step ? n.site(n.scope.step) * number.likeRuntime(steps) + number : number);
    for (const Json &node : body["nodes"].items()) {
      if (llvm::is_contained(
              {"ssmc.guard", "ssmc.exchange", "ssmc.grad", "ssmc.set_data", "ssmc.gate"},
              node["op"].text()))
        node["op"].fail("cannot stand in the body of a loop");
      n.scope.importNode(node);
    }
    SmallVector<Term> yielded = tensorList(n, body["next"]);
    n.require(llvm::equal(yielded, carried,
                          [](Term next, Term old) { return next.getType() == old.getType(); }),
              "a next value like each initial one");
    yielded.append(tensorList(n, body["outputs"]));
    for (Term value : yielded)
      n.require(double(countOf(value).hint()) * double(steps.hint()) <= 0x1p40,
                "at most 2^40 elements a stack");
    results = yielded.size();
    return yielded;
  };
  LoopOp op = buildLoop(n.site, initial, sequences, steps, n.arg("reverse").flag(), step);
  for (auto entry = n.scope.defined.begin(); entry != n.scope.defined.end();)
    if (auto name = entry++;
        name->second && op->isAncestor(name->second.getParentBlock()->getParentOp()))
      n.scope.defined.erase(name);

  Results terms;
  for (auto [place, all] : llvm::enumerate(op.getResults().take_front(results)))
    terms.push_back(place < initial.size() ? op.atEnd(n.site(all)) : n.site(all));
  return terms;
}

Results linearScan(const Node &n) {
  Term b = n.operand("b");
  return n.site.infer<LinearScanOp>(n.operand("a"), b, n.tensor("initial").to(b.element()),
                                    n.axis("dim", b.rank()), n.arg("reverse").flag());
}

Results matrixScan(const Node &n) {
  auto optional = [&](StringRef key) { return n.has(key) ? n.tensor(key) : Term(); };
  auto op = MatrixScanOp::create(*n.site.builder, n.site.location, n.tensor("q"), n.tensor("k"),
                                 n.tensor("v"), n.tensor("decay"), n.tensor("initial"),
                                 optional("erase"), optional("rates"));
  return {n.site(op.getY()), n.site(op.getLast())};
}

} // namespace

void addRecurrences(Lowerings &table) {
  table["ssmc.loop"] = {loop};
  table["ssmc.linear_scan"] = {linearScan};
  table["ssmc.matrix_scan"] = {matrixScan};
}

} // namespace mlir::ssm::importer
