// Rebuilds @forward for one block of time, from its outputs back to its inputs. Each diagonal SSM,
// scan and running sum gets a state, which the caller starts at zero. Whatever else looks across
// time is an error.

#include "passes/Passes.h"
#include "passes/Simplify.h"

namespace mlir::ssm {

#define GEN_PASS_DEF_STREAM
#include "SsmPasses.h.inc"

namespace {

/// A value, and its time axis.
using TimedValue = std::pair<Value, int64_t>;

LogicalResult refuseToStream(Value obstacle) {
  std::string problem = "this mixes different steps of time, or depends on which step it is";
  StringRef advice = "export the part of the model before it, or compile the model's own step";
  if (auto argument = dyn_cast<BlockArgument>(obstacle)) {
    problem = "'" + argumentPort(argument).name +
              "' has a value for each step, but is not an argument of the call";
    advice = "pass it as an argument";
  } else if (obstacle.getDefiningOp<RandomOp>()) {
    problem = "this draws random numbers";
    advice = "call eval() first";
  } else if (auto recurrent = obstacle.getDefiningOp<Recurrent>()) {
    problem = "this is not " + recurrent.streamableForm().str();
  }
  return refuse(obstacle.getLoc(), "cannot stream this model: " + problem, advice);
}

bool isRunningSum(Operation *op, int64_t time) {
  auto scan = dyn_cast<CumulativeOp>(op);
  return scan && scan.getCombine() == Combine::Sum && scan.getAxis() == time &&
         isa<FloatType>(elementOf(scan));
}

/// The time axis of each operand of the op that makes a value, if it can make one block of that.
FailureOr<Axes> operandTimeAxes(TimedValue timed) {
  auto [value, time] = timed;
  if (auto op = value.getDefiningOp<Recurrent>();
      op && value == op->getResult(0) && op.timeAxes()[0] == time && op.canStream())
    return op.timeAxes();
  auto op = value.getDefiningOp<Stepwise>();
  return op && !isa<RandomOp>(op) ? op.operandTimeAxes(time) : FailureOr<Axes>();
}

Port inBlocks(Port port, int64_t time, int64_t block) {
  Axes order = layoutOrder(port.shape, port.strides);
  port.shape[time] = block;
  port.strides = denseStrides(port.shape, order);
  port.offset = 0;
  return port;
}

/// An embedding gathers its tokens as one flat list, which hides the time axis. This restores it.
LogicalResult keepAxesOfLookup(ReshapeOp op, PatternRewriter &rewriter) {
  auto rows = op.getSource().getDefiningOp<GatherOp>();
  auto tokens = rows ? rows.getIndex().getDefiningOp<ArrangeOp>() : ArrangeOp();
  if (!tokens || rankOf(rows) != 2 || rows.getAxis() != 0 ||
      tokens.getAxes() != ArrayRef<int64_t>{0} || rankOf(op) < 3 ||
      shapeOf(op).back() != shapeOf(rows).back())
    return rewriter.notifyMatchFailure(op, "does not split a list of a table's rows");
  OpSite site(rewriter, rows.getLoc());
  int64_t last = rankOf(op) - 1;
  Term index = site(tokens.getSource()).reshape(shapeOf(op).drop_back()),
       table = site(rows.getSource());
  rewriter.replaceOp(op, gather(table.broadcast(resized(shapeOf(op), last - 1, table.size(0))),
                                index.spread(last, shapeOf(op)), last - 1));
  return success();
}

class Streamer {
public:
  /// `first` is the first recurrent op, whose time axis gives the length.
  Streamer(func::FuncOp function, Recurrent first, int64_t block)
      : function(function), first(first),
        length(shapeOf(first->getOperand(0))[first.timeAxes()[0]]), block(block),
        builder(function.front().getTerminator()) {}

  LogicalResult run() {
    if (llvm::none_of(returnedBy(function), [&](Value result) { return timeAxisOf(result) >= 0; }))
      return refuseToStream(obstacle ? obstacle : acrossTime(first->getResult(0)));
    unsigned results = function.getNumResults();
    Value status;
    for (unsigned index : llvm::seq(results)) {
      Port port = resultPort(function, index);
      Value value = returnedBy(function)[index];
      if (port.role == Role::Status) {
        status = checksOnBlock(value);
        continue;
      }
      if (int64_t time = timeAxisOf(value); time >= 0 && port.role == Role::Output) {
        port = inBlocks(port, time, block);
        value = rebuild({value, time});
      }
      addResult(function, value, port);
    }
    if (auto limit = function->getParentOp()->getAttrOfType<IntegerAttr>(streamLimitAttribute))
      status = checkLimit(status, limit.getInt());
    if (status)
      addResult(function, status, {Role::Status, "status"});
    for (auto [before, after] : states)
      addResult(function, after, argumentPort(before).as(Role::Update));
    eraseResults(function, 0, results);
    simplify(function);

    for (BlockArgument input : streamed)
      if (!input.use_empty())
        return refuseToStream(obstacle ? obstacle : acrossTime(input));
    eraseArgumentsIf(function, [&](BlockArgument input) { return streamed.contains(input); });
    return success();
  }

private:
  /// Follows uses from `value` to the first value that cannot be computed block by block.
  Value acrossTime(Value value) {
    while (timeAxisOf(value) >= 0 && !value.use_empty() && value.user_begin()->getNumResults() > 0)
      value = value.user_begin()->getResult(0);
    return value;
  }

  int64_t timeAxisOf(Value value) {
    for (int64_t axis : allAxes(rankOf(value)))
      if (shapeOf(value)[axis] == length) {
        Value found = obstacleBehind({value, axis});
        if (!found)
          return axis;
        obstacle = obstacle ? obstacle : found;
      }
    return -1;
  }

  /// The value that keeps this one from being made block by block, or null.
  Value obstacleBehind(TimedValue timed) {
    if (auto known = obstacles.find(timed); known != obstacles.end())
      return known->second;
    Value found = findObstacle(timed);
    return obstacles[timed] = found;
  }

  Value findObstacle(TimedValue timed) {
    auto [value, time] = timed;
    if (auto argument = dyn_cast<BlockArgument>(value))
      return argumentPort(argument).kind == "input" ? Value() : value;
    Operation *op = value.getDefiningOp();
    if (isRunningSum(op, time))
      return obstacleBehind({op->getOperand(0), time});
    FailureOr<Axes> axes = operandTimeAxes(timed);
    if (failed(axes))
      return value;
    for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), *axes))
      if (Value found = axis < 0 ? Value() : obstacleBehind({operand, axis}))
        return found;
    return {};
  }

  Value rebuild(TimedValue timed) {
    if (Value known = timed.second < 0 ? timed.first : rebuilt.lookup(timed))
      return known;
    Value made = build(timed);
    return rebuilt[timed] = made;
  }

  Value build(TimedValue timed) {
    auto [value, time] = timed;
    Shape shape = resized(shapeOf(value), time, block);
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      // An input can have only one time axis. This leaves a use of the whole input, which `run`
      // reports.
      if (!streamed.insert(argument))
        return OpSite(builder, value.getLoc())(value).slice(time, 0, 1).broadcast(shape);
      return addArgument(function, tensorType(shape, elementOf(value)),
                         inBlocks(argumentPort(argument), time, block));
    }
    Operation *op = value.getDefiningOp();
    OpSite site(builder, op->getLoc());
    if (isRunningSum(op, time))
      return accumulate(site(rebuild({op->getOperand(0), time})), time);
    Axes axes = *operandTimeAxes(timed);
    SmallVector<Value> operands;
    for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), axes))
      operands.push_back(rebuild({operand, axis}));
    if (auto recurrent = dyn_cast<Recurrent>(op))
      return advance(recurrent, site(ValueRange(operands)));
    if (auto product = dyn_cast<ContractOp>(op))
      return contract(site(operands[0]), product.getLhsLabels(), site(operands[1]),
                      product.getRhsLabels(), shape);
    return site.remake(op, operands, shape, elementOf(value));
  }

  /// A new argument. Its next value must be put into `states` before another is added.
  Term addState(OpSite site, ArrayRef<Extent> shape) {
    Port port = Port::dense(Role::Input, "stream_state." + std::to_string(states.size()),
                            replaced(shape, shape.size(), 0, {2}), /*complex=*/true);
    port.kind = "input";
    return site(addArgument(function, tensorType(port.shape, builder.getF64Type()), port));
  }

  Term advance(Recurrent op, ArrayRef<Term> x) {
    Term stored;
    auto [y, next] = op.advance(
        x, [&](ArrayRef<Extent> shape) { return asComplex(stored = addState(x[0].site, shape)); });
    states.emplace_back(cast<BlockArgument>(stored), asReal(next));
    return y;
  }

  /// The running sum of a block, after that of all earlier ones.
  Term accumulate(Term x, int64_t time) {
    Term stored = addState(x.site, resized(x.shape(), time, 1));
    Term sums =
        cumulativeSum(x.to(stored.element()), time) + real(asComplex(stored)).broadcast(x.shape());
    Term last = sums.slice(time, x.size(time) - 1, 1);
    states.emplace_back(cast<BlockArgument>(stored), asReal(complex(last, last.like(0))));
    return sums.to(x.element());
  }

  /// Counts the steps, and adds a check on them to `status`, which may be null.
  Term checkLimit(Value status, int64_t limit) {
    OpSite site(builder, first.getLoc());
    Term one = site.constant({1}, builder.getF64Type(), 1);
    Term steps = accumulate(one.likeRuntime(block), 0).reshape({});

    Operation *module = function->getParentOp();
    SmallVector<Attribute> checks;
    if (auto earlier = module->getAttrOfType<ArrayAttr>(checksAttribute))
      checks.append(earlier.begin(), earlier.end());
    std::string message =
        Origin::of(site.location).place() + ": error: this stream cannot go past " +
        std::to_string(limit) +
        " steps, because the model computes something else on a longer input, as it does if it "
        "cuts its filter at l_max\nnote: raise or remove the model's limit, or start a new stream";
    checks.push_back(
        builder.getDictionaryAttr(builder.getNamedAttr("message", builder.getStringAttr(message))));
    module->setAttr(checksAttribute, builder.getArrayAttr(checks));

    Term number = site.constant({}, builder.getI64Type(), double(checks.size()), /*runtime=*/true);
    Term own = select(steps <= steps.likeRuntime(limit), 0, number);
    return status ? select(equal(site(status), 0), own, site(status)) : own;
  }

  /// Rebuilds the status for one block. It is a minimum over all elements of all checks.
  Value checksOnBlock(Value value) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<Pointwise, MinOp>(op))
      return value;
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
      return isa<MinOp>(op) ? rebuild({x, timeAxisOf(x)}) : checksOnBlock(x);
    });
    return OpSite(builder, op->getLoc()).remake(op, operands, shapeOf(value), elementOf(value));
  }

  func::FuncOp function;
  Recurrent first;
  int64_t length, block;
  OpBuilder builder;
  DenseMap<TimedValue, Value> obstacles, rebuilt;
  Value obstacle; ///< The first that was met.
  SetVector<BlockArgument> streamed;
  SmallVector<std::pair<BlockArgument, Value>> states;
};

struct Stream : impl::StreamBase<Stream> {
  using StreamBase::StreamBase;

  LogicalResult run(ModuleOp module) override {
    module.walk([](ArgmaxOp op) { op.expand(); });
    module.walk([](OverlapAddOp op) { op.expand(); });
    module.walk([](ShortConvOp op) { op.expand(); });
    // An op that has no state may still work along another axis than time, as its parts show.
    module.walk([](Composite op) {
      IRRewriter builder(op);
      if (!isa<Recurrent>(*op) && op->getNumResults() == 1)
        builder.replaceOp(op, op.decompose({builder, op.getLoc()})[0]);
    });
    auto function = module.lookupSymbol<func::FuncOp>("forward");
    if (!function || block < 1)
      return module.emitError("needs a function @forward, and a block of at least one");
    eraseGradientPaths(function);
    simplify(function, [](RewritePatternSet &patterns) { patterns.add(keepAxesOfLookup); });
    auto recurrences = function.getOps<Recurrent>();
    if (recurrences.empty())
      return refuse(
          function.getLoc(),
          "cannot stream this model: it has no causal diagonal SSM and no linear recurrence",
          "compile the model's own step instead");
    return Streamer(function, *recurrences.begin(), block).run();
  }
};

} // namespace
} // namespace mlir::ssm
