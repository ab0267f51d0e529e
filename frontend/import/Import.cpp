#include "frontend/import/Import.h"

#include "dialect/core/SymbolicSizes.h"
#include "dialect/ops/loop/Loop.h"
#include "frontend/import/Node.h"
#include "frontend/import/Sizes.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::ssm::importer {
namespace {

constexpr int64_t latestVersion = 2, deepestBackward = 32;

const Lowerings &lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    for (auto add :
         {addAttention, addCreation, addFourier, addIndexed, addMlstm, addOrdered, addPointwise,
          addProducts, addRecurrences, addReductions, addControl, addViews, addWindows})
      add(all);
    return all;
  }();
  return table;
}

/// Callers pass complex tensors as real ones with a last axis of two.
Port portOf(Role role, StringRef name, const Recorded &value) {
  Port port{role, name.str()};
  port.shape = value.shape;
  port.strides = value.strides;
  port.complex = isa<ComplexType>(value.element);
  port.offset = value.offset;
  if (port.complex) {
    port.offset *= 2;
    for (Extent &stride : port.strides)
      stride *= 2;
    port.shape.push_back(2);
    port.strides.push_back(1);
  }
  return port;
}

/// Finds the `out=` argument that receives `result` by comparing their memory, since such arguments
/// have no fixed names. Empty if the result is in new memory.
StringRef argumentHolding(const Node &node, const Recorded &result) {
  for (StringRef key : node.json["args"].keys())
    if (node.arg(key).has("tensor"))
      if (Recorded given = node.recorded(key);
          std::tie(given.storage, given.offset, given.shape, given.strides) ==
          std::tie(result.storage, result.offset, result.shape, result.strides))
        return key;
  return "";
}

class Importer {
public:
  Importer(const Json &graph, func::FuncOp function)
      : graph(graph), builder(function.front().getTerminator()),
        scope{graph["values"], function, builder, [this](const Json &node) { importNode(node); }} {}

  void run() {
    scope.function->setAttr(aliasingAttribute, builder.getUnitAttr());
    findWatched(graph["nodes"]);
    for (SignatureEdit signature(scope.function); const Json &input : graph["inputs"].items())
      importInput(input, signature);
    for (const Json &node : graph["nodes"].items())
      importNode(node);
    llvm::StringSet<> names;
    for (SignatureEdit signature(scope.function); const Json &output : graph["outputs"].items()) {
      if (!names.insert(output["name"].text()).second)
        output["name"].fail("two outputs have this name");
      importOutput(output, signature);
    }
  }

private:
  void findWatched(const Json &nodes, int depth = 0) {
    if (depth > deepestBackward)
      nodes.fail("is nested more than " + Twine(deepestBackward) + " deep");
    for (const Json &node : nodes.items()) {
      if (node["op"].text() == "ssmc.grad")
        for (const Json &input : node["args"]["inputs"].items())
          scope.watched.insert(input["tensor"].text());
      if (node.has("backward") && node["backward"].has("nodes"))
        findWatched(node["backward"]["nodes"], depth + 1);
      if (node.has("body"))
        findWatched(node["body"]["nodes"], depth + 1);
    }
  }

  void importInput(const Json &input, SignatureEdit &signature) {
    Recorded value = scope.recorded(input["value"].text());
    if (countOf(value.shape) == 0)
      return scope.define(input["value"], {});
    Port port = portOf(Role::Input, input["value"].text(), value);
    port.kind = input["kind"].text();
    if (!llvm::is_contained({"input", "parameter", "buffer", "constant"}, port.kind))
      input["kind"].fail("expected input, parameter, buffer or constant");
    port.requiresGrad = input["requires_grad"].flag();
    if (port.requiresGrad && !isInexact(value.element))
      input["requires_grad"].fail("an integer tensor cannot require a gradient");
    port.transient = !input.flagOr("saved", true);
    port.storage = value.storage;
    port.family = input.has("family") ? input["family"].integer() : -1;
    Type type = tensorType(port.shape, partType(value.element));
    Term argument(signature.addArgument(type, port), {builder, scope.function.getLoc()});
    scope.define(input["value"], port.complex ? asComplex(argument) : argument);
  }

  void importOutput(const Json &output, SignatureEdit &signature) {
    Json name = output["value"];
    if (!scope.defined.contains(name.text()))
      name.fail("\"" + name.text() + "\" is not an input or the result of a node");
    Value value = scope.defined[name.text()];
    if (!value) // It has no elements to write.
      return;
    Port port = portOf(Role::Output, output["name"].text(), scope.recorded(name.text()));
    signature.addResult(port.complex ? asReal({value, {builder, value.getLoc()}}) : value,
                        port.as(Role::Output));
  }

  Location locationOf(const Json &node) {
    Origin origin = Origin::of(scope.function.getLoc());
    origin.op = node["op"].text();
    origin.module = node.textOr("module");
    SmallVector<int64_t> checkpoints;
    if (node.has("checkpoints"))
      for (const Json &number : node["checkpoints"].items())
        checkpoints.push_back(number.integer());
    origin.checkpoints = checkpoints;
    if (node.has("source")) {
      Json source = node["source"];
      origin.file = source["file"].text();
      origin.line = unsigned(source["line"].integer());
      origin.text = source.textOr("text");
    }
    return origin.location(builder.getContext());
  }

  void importNode(const Json &json) {
    Node node(json, scope, {builder, locationOf(json)});
    try {
      lower(node);
    } catch (const std::invalid_argument &problem) {
      node.refuse("on these operands: " + Twine(problem.what()),
                  "if they are complex, write the op on their .real and .imag parts");
    } catch (ExtentsMerged &merged) {
      if (merged.cause.empty())
        merged.cause = Origin::of(node.site.location).place() + ": " + node.name;
      throw;
    }
  }

  void lower(Node &node) {
    auto found = lowerings().find(node.name);
    if (found == lowerings().end())
      node.refuse("yet: it is not among the ops that ssmc knows",
                  "write it with the ops that `ssmc --list-ops` prints, or compile the submodules "
                  "around it and leave this one to PyTorch");
    const Lowering &lowering = found->second;
    std::vector<Json> names = node.json["results"].items();
    bool makesNothing = !names.empty() && node.name != "ssmc.set_data";
    for (auto [index, name] : llvm::enumerate(names))
      makesNothing &= !name.isNull() && countOf(node.result(index).shape) == 0;
    if (makesNothing) {
      for (const Json &name : names)
        scope.define(name, {});
      return;
    }
    if (node.inPlace && lowering.view) // Such as transpose_, which leaves the gradient path alone.
      node.noGrad = false;

    Operation *last = lastOp();
    Results results = lowering.build(node);
    node.require(names.size() == results.size(), Twine(results.size()) + " results");
    for (auto [index, resultName, term] : llvm::enumerate(names, results)) {
      if (resultName.isNull())
        continue;
      Recorded expected = node.result(index);
      if (!term || countOf(expected.shape) == 0) {
        scope.define(resultName, {});
        continue;
      }
      if (!lowering.view) {
        term = node.reshape(term.to(expected.element), expected.shape);
        StringRef target = node.inPlace ? "self" : "out";
        if (results.size() > 1)
          target = argumentHolding(node, expected);
        if (node.has(target) && !node.isEmpty(node.arg(target))) { // `out=` may start empty.
          node.assign(target, term, !node.noGrad);
          term = node.held(node.arg(target));
        } else {
          term = apply<CopyOp>(term);
        }
      }
      node.require(term.element() == expected.element &&
                       llvm::equal(term.shape(), expected.shape, isEqual),
                   "a result of another shape or dtype than \"" + resultName.text() + "\" has");
      scope.define(resultName, term);
    }
    verifySince(last);
  }

  Operation *lastOp() {
    Block::iterator next = builder.getInsertionPoint();
    return next == builder.getInsertionBlock()->begin() ? nullptr : &*std::prev(next);
  }

  /// The ops' own verifiers decide which shapes and dtypes a lowering can take.
  void verifySince(Operation *last) {
    std::string problem;
    ScopedDiagnosticHandler capture(builder.getContext(),
                                    [&](Diagnostic &diagnostic) { problem = diagnostic.str(); });
    for (Operation *op = lastOp(); op != last; op = op->getPrevNode())
      (void)verify(op, /*verifyRecursively=*/isa<CustomOp>(op));
    if (!problem.empty())
      throw std::invalid_argument(problem);
  }

  const Json &graph;
  OpBuilder builder;
  Scope scope;
};

std::vector<ssmc::Hazard> hazardsOf(const Json &graph) {
  auto placeOf = [](const Json &source) -> std::string {
    if (source.isNull())
      return "an unknown line";
    return llvm::formatv("{0}:{1}: {2}", source["file"].text(), source["line"].integer(),
                         source.textOr("text"));
  };
  std::vector<ssmc::Hazard> hazards;
  if (graph.has("hazards"))
    for (const Json &hazard : graph["hazards"].items())
      hazards.push_back({placeOf(hazard["write"]), placeOf(hazard["saved"]),
                         hazard.textOr("tensor").str(), hazard["eager_raises"].flag(),
                         hazard["next_call"].flag()});
  return hazards;
}

/// Passes on to `ssmc explain` why the recorder did not fold these loops.
void reportUnfolded(const Json &loops, MLIRContext *context) {
  for (const Json &loop : loops.items()) {
    Origin origin{loop["source"]["file"].text(), unsigned(loop["source"]["line"].integer())};
    report(origin.location(context), loop["steps"].extent(),
           "stays unrolled, because " + loop["reason"].text());
  }
}

/// Calls `use` with the graph of `file` that holds at the sizes.
void withSizes(const Json &file, ImportedSizes &sizes, function_ref<void(const Json &)> use) {
  if (file.textOr("format") != "ssmc-graph")
    file.fail("this is not a graph from ssmc.export: \"format\" must be \"ssmc-graph\"");
  if (int64_t version = file["version"].integer(); version < 1 || version > latestVersion)
    file["version"].fail("this ssmc reads versions 1 to " + Twine(latestVersion) + ", not " +
                         Twine(version) + "; upgrade ssmc, or export the model again");
  sizes.declared = declaredSizes(file, sizes.given);
  Json graph = graphFor(file, sizes.declared);
  SizeValues values =
      bindSizes(sizes.declared, sizes.areNumbers ? nullptr : SymbolicSizes::current());
  use(graph.with(values));
}

/// Reports whatever `work` finds wrong with a file.
LogicalResult withGraphFile(Location location, StringRef path,
                            function_ref<void(const Json &)> work) {
  try {
    withJson(path, work);
    return success();
  } catch (const Malformed &error) {
    return emitError(location) << (error.path.empty() ? "" : "at " + error.path + ": ")
                               << error.problem;
  } catch (const Unsupported &error) {
    return refuse(error.location, error.problem, error.advice);
  }
}

void importModule(const Json &file, const Json &graph, ModuleOp module) {
  assumeConditions(graph);
  OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
  if (!file.textOr("autocast").empty())
    module->setAttr(autocastAttribute, builder.getStringAttr(file["autocast"].text()));
  if (file.flagOr("tf32"))
    module->setAttr(tf32Attribute, builder.getUnitAttr());
  if (file.has("stream_limit"))
    module->setAttr(streamLimitAttribute,
                    builder.getI64IntegerAttr(file["stream_limit"].integer()));
  hazardsOf(graph); // Only to find what is malformed.
  if (graph.has("unfolded"))
    reportUnfolded(graph["unfolded"], module.getContext());
  Importer(graph, createFunction(builder, module.getLoc(), "forward")).run();
}

} // namespace

OwningOpRef<ModuleOp> importGraph(MLIRContext &context, StringRef path, ImportedSizes &sizes) {
  context.loadDialect<SsmDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(FileLineColLoc::get(&context, path, 0, 0));
  auto import = [&](const Json &file) {
    withSizes(file, sizes, [&](const Json &graph) { importModule(file, graph, *module); });
  };
  return succeeded(withGraphFile(module->getLoc(), path, import)) ? std::move(module) : nullptr;
}

FailureOr<std::map<std::string, Shape>> importInputShapes(MLIRContext &context, StringRef path,
                                                          ImportedSizes &sizes) {
  std::map<std::string, Shape> shapes;
  auto addShapes = [&](const Json &graph) {
    if (sizes.declared.empty())
      return;
    for (const Json &input : graph["inputs"].items())
      shapes[input["value"].text().str()] =
          graph["values"][input["value"].text()]["shape"].extents();
  };
  if (failed(withGraphFile(FileLineColLoc::get(&context, path, 0, 0), path,
                           [&](const Json &file) { withSizes(file, sizes, addShapes); })))
    return failure();
  return shapes;
}

std::vector<ssmc::Hazard> readHazards(StringRef path) {
  std::vector<ssmc::Hazard> hazards;
  try {
    withJson(path, [&](const Json &graph) { hazards = hazardsOf(graph); });
  } catch (const Malformed &) {
    return {}; // The importer words what is wrong.
  }
  return hazards;
}

std::vector<std::string> importableOps() {
  auto keys = lowerings().keys();
  std::vector<std::string> names(keys.begin(), keys.end());
  llvm::sort(names);
  return names;
}

} // namespace mlir::ssm::importer
