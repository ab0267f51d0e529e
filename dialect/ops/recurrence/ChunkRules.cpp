// The rules of mlstm_states and mlstm_read.

#include "dialect/ops/recurrence/Mlstm.h"

namespace mlir::ssm {
namespace {

/// The gates of one head. The weight of step s at step t is exp(from(s) + to(t)), and that of the
/// state at a cut is exp(fromCut(cut) + to(t)).
struct Gates {
  Gates(MlstmShape sizes, bool reverse, Operands operands, int64_t row)
      : sizes(sizes), reverse(reverse), gates(operands.take_back(3)), first(row * sizes.length) {}

  double at(unsigned which, int64_t step) const { return gates[which][first + step].real(); }
  double from(int64_t step) const { return reverse ? -at(1, step) : at(0, step); }
  double to(int64_t step) const { return reverse ? at(0, step) : -at(1, step); }
  double fromCut(int64_t cut) const {
    return (reverse ? -1 : 1) * at(1, std::min<int64_t>(cut * sizes.chunk, sizes.length - 1));
  }
  double extra(int64_t step) const { return at(2, step); }
  auto stepsOf(int64_t chunk) const {
    return llvm::seq<int64_t>(chunk * sizes.chunk,
                              std::min((chunk + 1) * sizes.chunk, sizes.length));
  }

  MlstmShape sizes;
  bool reverse;
  Operands gates;
  int64_t first;
};

constexpr StringLiteral sequenceShapes =
    "needs a chunk, gates [B, H, S], and [B, H, S, features] of one type";

bool areSequences(Extent chunk, Value gates, ValueRange sequences) {
  return chunk > 0 && rankOf(gates) == 3 && llvm::all_of(sequences, [&](Value x) {
           return rankOf(x) == 4 && shapeOf(x).drop_back() == shapeOf(gates) &&
                  elementOf(x) == elementOf(sequences[0]);
         });
}

Shape statesShape(Value level, MlstmShape sizes, Extent dv, Extent dk) {
  return replaced(shapeOf(level), 2, 1, {countChunks(sizes) + 1, dv + 1, dk});
}

MlstmShape sizesOf(Value first, Value last, Extent chunk) {
  ArrayRef<Extent> shape = shapeOf(first);
  return {shape[0], shape[1], shape[2], shape[3], shapeOf(last)[3], chunk};
}

} // namespace

Elements MlstmStatesOp::evaluate(Operands operands) {
  MlstmShape sizes = this->sizes();
  bool reverse = getReverse();
  auto [batch, heads, length, dk, dv, _] = sizes;
  int64_t each = (dv + 1) * dk, chunks = countChunks(sizes);
  Elements states(batch * heads * (chunks + 1) * each);
  for (int64_t row : llvm::seq<int64_t>(batch * heads)) {
    Gates gates(sizes, reverse, operands, row);
    auto state = [&](int64_t cut) { return &states[(row * (chunks + 1) + cut) * each]; };
    std::copy_n(operands[2] + row * each, each, state(reverse ? chunks : 0));
    for (int64_t done : llvm::seq<int64_t>(chunks)) {
      int64_t chunk = reverse ? chunks - 1 - done : done;
      int64_t before = chunk + reverse, after = chunk + !reverse;
      for (int64_t i : llvm::seq<int64_t>(each)) {
        Scalar sum = std::exp(gates.fromCut(before) - gates.fromCut(after)) * state(before)[i];
        for (int64_t s : gates.stepsOf(chunk))
          sum += std::exp(gates.from(s) - gates.fromCut(after)) *
                 operands[0][(row * length + s) * dk + i % dk] *
                 (i / dk < dv ? operands[1][(row * length + s) * dv + i / dk] : gates.extra(s));
        state(after)[i] = sum;
      }
    }
  }
  return states;
}

Elements MlstmReadOp::evaluate(Operands operands) {
  MlstmShape sizes = this->sizes();
  bool keys = getKeys(), reverse = getReverse();
  auto [batch, heads, length, depth, width, steps] = sizes;
  Extent features = width + countSums(keys, reverse);
  int64_t each = (depth + keys) * (width + !keys);
  Elements result(batch * heads * length * features);
  for (int64_t at : llvm::seq<int64_t>(batch * heads * length)) {
    int64_t row = at / length, t = at % length, cut = t / steps + reverse;
    Gates gates(sizes, reverse, operands, row);
    const Scalar *a = operands[0] + at * depth;
    const Scalar *state = operands[4] + (row * (countChunks(sizes) + 1) + cut) * each;
    Scalar *y = &result[at * features];
    double carried = std::exp(gates.fromCut(cut) + gates.to(t));
    for (int64_t e : llvm::seq<int64_t>(keys ? width : features))
      for (int64_t d : llvm::seq<int64_t>(depth + keys))
        y[e] += carried * state[keys ? d * width + e : e * depth + d] *
                (d < depth ? a[d]
                 : reverse ? 1
                           : gates.extra(t));
    auto withOwn = [&] {
      return std::inner_product(y, y + width, operands[3] + at * width, Scalar());
    };
    if (keys)
      y[width] = withOwn();
    for (int64_t s : gates.stepsOf(t / steps)) {
      if (reverse ? s < t : s > t)
        continue;
      Scalar score = std::inner_product(a, a + depth, operands[1] + (row * length + s) * depth,
                                        Scalar(keys ? gates.extra(std::max(s, t)) : 0));
      for (int64_t e : llvm::seq<int64_t>(keys ? width : features))
        y[e] += std::exp(gates.from(s) + gates.to(t)) * score *
                (e < width ? operands[2][(row * length + s) * width + e] : 1);
    }
    if (keys)
      y[width + 1] = withOwn() - y[width];
  }
  return result;
}

MlstmShape MlstmStatesOp::sizes() { return sizesOf(getKeys(), getValues(), getChunk()); }

LogicalResult MlstmStatesOp::verify() {
  if (!areSequences(getChunk(), getLevel(), {getKeys(), getValues()}))
    return emitOpError(sequenceShapes);
  Shape shape = statesShape(getLevel(), sizes(), sizes().width, sizes().depth);
  if (shapeOf(*this) != ArrayRef(shape) || shapeOf(getInitial()) != ArrayRef(without(shape, 2)))
    return emitOpError("takes one state [B, H, dv + 1, dk], and gives one for each cut");
  return success();
}

MlstmShape MlstmReadOp::sizes() { return sizesOf(getA(), getC(), getChunk()); }

bool MlstmReadOp::isStoredInSlices() { return countSums(getKeys(), getReverse()) > 0; }

Inferred MlstmReadOp::infer(Adaptor op) {
  Value a = op.getA(), c = op.getC();
  if (!areSequences(op.getChunk(), op.getLevel(), {a, op.getB(), c}))
    return {sequenceShapes};
  MlstmShape sizes = sizesOf(a, c, op.getChunk());
  bool keys = op.getKeys();
  Shape states = statesShape(op.getLevel(), sizes, keys ? sizes.depth : sizes.width,
                             keys ? sizes.width : sizes.depth);
  if (a.getType() != op.getB().getType() || op.getOwn().getType() != c.getType() ||
      op.getStates().getType() != tensorType(states, elementOf(a)))
    return {"needs a like b, own like c, and a state for each cut"};
  return {resized(shapeOf(c), 3, sizes.width + countSums(keys, op.getReverse())),
          accumulatorType(elementOf(a))};
}

} // namespace mlir::ssm
