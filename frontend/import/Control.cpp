// The nodes that compute nothing new: checks, collectives, and the model's own use of autograd.

#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

SmallVector<Value> heldList(const Node &n, const Json &references) {
  return llvm::map_to_vector(references.items(),
                             [&](const Json &reference) -> Value { return n.held(reference); });
}

/// The result is what was read, so that a caller can learn the value that broke the guard.
Results guard(const Node &n) {
  Term x = detach(n.tensor()), expected = n.operand("expected", x.element(), x.shape());
  n.check(equal(x, expected) | (isNan(x) & isNan(expected)),
          "this line read a value on the host, and the graph holds only for the one it read then",
          CheckKind::Guard);
  return x;
}

Results assertion(const Node &n) {
  n.check(n.tensor().to(n.site.builder->getI1Type()),
          n.has("assert_msg") ? n.arg("assert_msg").text() : "an assertion failed",
          n.flag("bounds") ? CheckKind::Bounds : CheckKind::Assertion);
  return {};
}

Results branchCondition(const Node &n) {
  auto truth = [&](StringRef key) { return n.operand(key, n.site.builder->getI1Type(), {}); };
  return branch(truth("self"), n.has("outer") ? truth("outer") : Term());
}

Results exchange(const Node &n) {
  Term x = detach(n.tensor());
  Term taken = n.when(),
       ready = taken ? taken : n.site.constant({}, n.site.builder->getI1Type(), 1);
  return n.site.infer<ExchangeOp>(x, ready, uint64_t(n.bounded(n.arg("number").integer(), 0)));
}

Results gradients(const Node &n) {
  SmallVector<Value> inputs = heldList(n, n.arg("inputs"));
  auto op =
      GradOp::create(*n.site.builder, n.site.location, ValueRange(inputs).getTypes(),
                     heldList(n, n.arg("outputs")), heldList(n, n.arg("grad_outputs")), inputs);
  Results results;
  for (Value gradient : op.getResults())
    results.push_back(n.noGrad ? detach(n.site(gradient)) : n.site(gradient));
  return results;
}

/// While a backward's nodes are imported, the results' names stand for its first arguments.
void importBackward(const Node &n, CustomOp op, const Json &backward) {
  OpBuilder &builder = *n.site.builder;
  OpBuilder::InsertionGuard back(builder);
  Block *body = builder.createBlock(&op.getBackward());
  llvm::StringMap<Value> outside = n.scope.defined;
  for (const Json &names : {n.json["results"], backward["cotangents"]}) {
    n.require(names.items().size() == op.getNumResults(),
              "a result and a cotangent for each output");
    for (std::vector<Json> all = names.items();
         auto [name, type] : llvm::zip(all, op.getResultTypes()))
      n.scope.define(name, body->addArgument(type, op.getLoc()));
  }
  for (const Json &node : backward["nodes"].items())
    n.scope.importNode(node);
  GradientsOp::create(builder, op.getLoc(), heldList(n, backward["gradients"]));
  n.scope.defined = std::move(outside);
}

/// Each result aliases an output of the function's forward, with the custom backward as its
/// derivative. An output that was marked dirty is an input, and is overwritten in place.
Results customFunction(const Node &n) {
  SmallVector<Value> outputs = heldList(n, n.arg("outputs"));
  Json backward = n.json["backward"];
  OpBuilder &builder = *n.site.builder;
  auto op = CustomOp::create(
      builder, n.site.location, ValueRange(outputs).getTypes(), outputs,
      heldList(n, n.arg("inputs")), uint64_t(n.scope.functions++),
      backward.has("refusal") ? builder.getStringAttr(backward["refusal"].text()) : StringAttr());
  if (!op.getRefusal())
    importBackward(n, op, backward);
  std::vector<Json> dirty = n.arg("dirty").items();
  n.require(dirty.size() == outputs.size(), "a flag for each output");
  Results results;
  for (auto [output, path, flag] : llvm::zip_equal(outputs, op.getResults(), dirty)) {
    if (flag.flag())
      AssignOp::create(builder, n.site.location, output, path);
    results.push_back(flag.flag() ? n.site(output) : n.site.infer<RebindOp>(output, path));
  }
  return results;
}

} // namespace

void addControl(Lowerings &table) {
  table["ssmc.guard"] = {guard};
  table["aten._assert_async"] = {assertion};
  table["ssmc.gate"] = {branchCondition};
  table["ssmc.exchange"] = {exchange};
  table["ssmc.grad"] = {gradients};
  table["ssmc.function"] = {customFunction, true};
  table["ssmc.leaf"] = {[](const Node &n) -> Results { return n.held(n.arg("self")); }, true};
}

} // namespace mlir::ssm::importer
