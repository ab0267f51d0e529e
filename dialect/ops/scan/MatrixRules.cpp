// The types and float64 meanings of `ssm.matrix_scan_forward` and `ssm.matrix_scan_backward`.

#include "dialect/ops/scan/MatrixScan.h"

#include "common/matrix_scan.h"

namespace mlir::ssm {
namespace {

/// The types of a forward op's operands, which are also those of the gradients.
template <class Op>
SmallVector<Type> forwardTypes(Op op) {
  MatrixScanShape sizes = matrixSizes(op);
  Type narrow = elementOf(op.getQ()), wide = accumulatorType(narrow);
  auto steps = [&](Extent features, Type element) -> Type {
    return tensorType({sizes.batch, sizes.length, sizes.heads, features}, element);
  };
  bool hasNarrowSteps = op.getMode() == Decay::Rates && elementOf(op.getDecay()) == narrow;
  SmallVector<Type> types{steps(sizes.keys, narrow), steps(sizes.keys, narrow),
                          steps(sizes.values, narrow),
                          steps(countDecays(op.getMode(), sizes), hasNarrowSteps ? narrow : wide),
                          tensorType(stackedStates(sizes), wide)};
  if (op.getMode() == Decay::Rates)
    types.push_back(tensorType(resized(stackedStates(sizes), 0, 1), wide));
  else if (op.getExtra())
    types.push_back(types[0]);
  return types;
}

Type checkpointsType(MatrixScanShape sizes, Value decay) {
  return tensorType(stackedStates(sizes, countChunks(sizes)), accumulatorType(elementOf(decay)));
}

template <class Op>
LogicalResult verifySizes(Op op) {
  if (rankOf(op.getK()) != 4 || rankOf(op.getV()) != 4 || int64_t(op.getChunk()) < 1)
    return op.emitOpError("needs a chunk, and sequences [B, T, H, features]");
  if (op.getTensorCores() &&
      (!isHalf(elementOf(op.getK())) || op.getMode() == Decay::Rates || op.getChunk() % 16 != 0))
    return op.emitOpError("on tensor cores, needs half precision, no rates and whole tiles");
  return success();
}

LogicalResult verifyTypes(Operation *op, ArrayRef<Type> operands, ArrayRef<Type> results) {
  if (!llvm::equal(op->getOperandTypes(), operands) || !llvm::equal(op->getResultTypes(), results))
    return op->emitOpError("needs the type ")
           << FunctionType::get(op->getContext(), operands, results);
  return success();
}

/// One column of one head's state. No column depends on another.
struct StateColumn {
  using Numbers = SmallVector<double>;

  /// The index of a feature of step t, in a sequence that has this many.
  int64_t at(int64_t t, int64_t feature, int64_t features) const {
    return ((batch * sizes.length + t) * sizes.heads + head) * features + feature;
  }
  int64_t key(int64_t t, int64_t i) const { return at(t, i, sizes.keys); }
  int64_t value(int64_t t) const { return at(t, column, sizes.values); }
  int64_t decay(int64_t t, int64_t i) const {
    return mode == Decay::Head ? at(t, 0, 1) : mode == Decay::Key ? key(t, i) : value(t);
  }
  int64_t rate(int64_t i) const { return (head * sizes.keys + i) * sizes.values + column; }
  /// The index of row i of one of `count` stacked states.
  int64_t row(int64_t i, int64_t which = 0, int64_t count = 1) const {
    return (((batch * sizes.heads + head) * count + which) * sizes.keys + i) * sizes.values +
           column;
  }

  double get(unsigned operand, int64_t index) const { return operands[operand][index].real(); }
  Numbers state(unsigned operand, int64_t which = 0, int64_t count = 1) const {
    return llvm::map_to_vector(llvm::seq<int64_t>(sizes.keys),
                               [&](int64_t i) { return get(operand, row(i, which, count)); });
  }
  double factor(int64_t t, int64_t i) const {
    double given = get(3, decay(t, i));
    return mode == Decay::Rates ? std::exp(given * extra[rate(i)].real()) : given;
  }
  double erase(int64_t t, int64_t i) const {
    return extra && mode != Decay::Rates ? extra[key(t, i)].real() : 0;
  }
  /// A factor of zero hides a number that is not finite.
  static double times(double factor, double x) { return factor == 0 ? 0 : factor * x; }

  /// Takes step t, and returns v - erase^T S.
  double step(int64_t t, Numbers &state) const {
    double written = get(2, value(t));
    for (auto [i, x] : llvm::enumerate(state))
      written -= times(erase(t, int64_t(i)), x);
    for (int64_t i : llvm::seq<int64_t>(sizes.keys))
      state[i] = times(factor(t, i), state[i]) + get(1, key(t, i)) * written;
    return written;
  }

  MatrixScanShape sizes;
  Decay mode;
  Operands operands;
  const Scalar *extra;
  int64_t batch, head, column;
};

/// Calls visit(column, results) for each column. The results start as zeros.
template <class Op>
SmallVector<Elements>
eachColumn(Op op, Operands operands,
           function_ref<void(const StateColumn &, SmallVector<Elements> &)> visit) {
  SmallVector<Elements> results;
  for (Value result : op->getResults())
    results.emplace_back(countOf(result));
  MatrixScanShape sizes = matrixSizes(op);
  for (int64_t at : llvm::seq<int64_t>(sizes.batch * sizes.heads * sizes.values))
    visit({sizes, op.getMode(), operands, op.getExtra() ? operands.back() : nullptr,
           at / sizes.values / sizes.heads, at / sizes.values % sizes.heads, at % sizes.values},
          results);
  return results;
}

} // namespace

MatrixScanForwardOp buildMatrixForward(ArrayRef<Term> x, Decay mode, int64_t chunk,
                                       bool tensorCores) {
  Shape checkpoints = resized(x[4].shape(), 2, ceilDivide(x[0].size(1), chunk) * x[4].size(2));
  return MatrixScanForwardOp::create(*x[0].site.builder, x[0].site.location, x[2].getType(),
                                     x[4].getType(), tensorType(checkpoints, x[4].element()), x[0],
                                     x[1], x[2], x[3], x[4], x.size() > 5 ? Value(x[5]) : Value(),
                                     mode, uint64_t(chunk), tensorCores);
}

MatrixScanBackwardOp buildMatrixBackward(ArrayRef<Term> x, Decay mode, int64_t chunk,
                                         bool tensorCores) {
  SmallVector<Type> types;
  for (size_t operand : {0, 1, 2, 3, 6, 7})
    if (operand < x.size())
      types.push_back(x[operand].getType());
  return MatrixScanBackwardOp::create(
      *x[0].site.builder, x[0].site.location, types, x[0], x[1], x[2], x[3], x[4], x[5], x[6],
      x.size() > 7 ? Value(x[7]) : Value(), mode, uint64_t(chunk), tensorCores);
}

LogicalResult MatrixScanForwardOp::verify() {
  if (failed(verifySizes(*this)))
    return failure();
  SmallVector<Type> types = forwardTypes(*this);
  return verifyTypes(*this, types,
                     {types[2], types[4], checkpointsType(matrixSizes(*this), getDecay())});
}

LogicalResult MatrixScanBackwardOp::verify() {
  if (failed(verifySizes(*this)))
    return failure();
  SmallVector<Type> gradients = forwardTypes(*this), operands = gradients;
  operands.insert(operands.begin() + 4,
                  {checkpointsType(matrixSizes(*this), getDecay()), gradients[2]});
  return verifyTypes(*this, operands, gradients);
}

SmallVector<Elements> MatrixScanForwardOp::evaluate(Operands operands) {
  return eachColumn(*this, operands, [](const StateColumn &c, SmallVector<Elements> &results) {
    Elements &y = results[0], &last = results[1], &checkpoints = results[2];
    StateColumn::Numbers state = c.state(4);
    for (int64_t t : llvm::seq<int64_t>(c.sizes.length)) {
      for (int64_t i = 0; t % c.sizes.chunk == 0 && i < c.sizes.keys; ++i)
        checkpoints[c.row(i, t / c.sizes.chunk, countChunks(c.sizes))] = state[i];
      c.step(t, state);
      for (int64_t i : llvm::seq<int64_t>(c.sizes.keys))
        y[c.value(t)] += c.get(0, c.key(t, i)) * state[i];
    }
    for (int64_t i : llvm::seq<int64_t>(c.sizes.keys))
      last[c.row(i)] = state[i];
  });
}

/// With G the cotangent of S', and u = v - erase^T S, each step from the last does
///   G += q dy^T,   dq = S' dy,   dk = G u,   dv = k^T G,   derase = -S dv,   dD = G * S,
///   G = D * G - erase dv^T.
SmallVector<Elements> MatrixScanBackwardOp::evaluate(Operands operands) {
  return eachColumn(*this, operands, [](const StateColumn &c, SmallVector<Elements> &results) {
    enum { Dq, Dk, Dv, Ddecay, Dinitial, Dextra };
    SmallVector<StateColumn::Numbers, 0> before;
    StateColumn::Numbers state, g = c.state(6);
    for (int64_t t : llvm::seq<int64_t>(c.sizes.length)) {
      if (t % c.sizes.chunk == 0)
        state = c.state(4, t / c.sizes.chunk, countChunks(c.sizes));
      before.push_back(state);
      c.step(t, state);
    }
    for (int64_t t : llvm::reverse(llvm::seq<int64_t>(c.sizes.length))) {
      state = before[t];
      double written = c.step(t, state), dy = c.get(5, c.value(t)), dv = 0;
      for (int64_t i : llvm::seq<int64_t>(c.sizes.keys)) {
        g[i] += c.get(0, c.key(t, i)) * dy;
        results[Dq][c.key(t, i)] += state[i] * dy;
        results[Dk][c.key(t, i)] += g[i] * written;
        dv += c.get(1, c.key(t, i)) * g[i];
      }
      results[Dv][c.value(t)] = dv;
      for (int64_t i : llvm::seq<int64_t>(c.sizes.keys)) {
        double factor = c.factor(t, i), dd = g[i] * before[t][i];
        if (c.mode == Decay::Rates) {
          double dlog = g[i] * StateColumn::times(factor, before[t][i]);
          results[Dextra][c.rate(i)] += dlog * c.get(3, c.decay(t, i));
          dd = dlog * c.extra[c.rate(i)].real();
        } else if (c.extra) {
          results[Dextra][c.key(t, i)] -= before[t][i] * dv;
        }
        results[Ddecay][c.decay(t, i)] += dd;
        g[i] = StateColumn::times(factor, g[i]) - StateColumn::times(c.erase(t, i), dv);
      }
    }
    for (int64_t i : llvm::seq<int64_t>(c.sizes.keys))
      results[Dinitial][c.row(i)] = g[i];
  });
}

} // namespace mlir::ssm
