// The chunkwise mLSTM. Forward computes the state at each cut (a boundary between chunks), and then
// the outputs of all chunks in parallel. Backward is the same two ops, with other sequences as
// operands.

#include "dialect/core/Sampler.h"
#include "dialect/ops/Match.h"
#include "dialect/ops/control/Custom.h"
#include "dialect/ops/recurrence/Mlstm.h"
#include "dialect/stream/Rule.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm {
namespace {

constexpr int64_t widestOnChip = 512;

using Terms = SmallVector<Term>;

class Chunkwise {
public:
  Chunkwise(Term queries, Term keys, Term values, const ChunkWeights &form, ssmc::Target target)
      : form(form), isHopper(target.isHopper), wide(form.initial.element()),
        length(form.level.size(timeAxis)),
        operand(target == ssmc::Target::Cuda ? queries.element() : wide), q(queries.to(operand)),
        k(keys.to(operand)), v(values.to(operand)),
        chunk(chunkFor(k.size(3).hint(), v.size(3).hint(), target)) {
    Term ones = form.level.like(1), states = statesOf(k, v, ones, form.initial, false);
    Term read = readOf(q, k, v, states, ones, /*reverse=*/false);
    // The last state goes to the caller, so it is computed again if the others are rounded to half
    // precision.
    Term last = operand == wide
                    ? states
                    : statesOf(k, v, ones, form.initial, false, wide, roundUp(length, chunk));
    results = withBackward({read.slice(3, 0, v.size(3)), read.pick(3, v.size(3)),
                            last.pick(timeAxis, last.size(timeAxis) - 1)},
                           {q, k, v, form.source, form.level, form.initial},
                           [&](const Terms &, const Terms &g) { return gradients(states, g); });
  }

  Terms results;

private:
  ChunkWeights form;
  bool isHopper;
  Type wide;
  Extent length;
  Type operand;
  Term q, k, v;
  int64_t chunk;

  /// Picks the chunk length at which a state takes about half the bytes of a chunk's keys and
  /// values.
  static int64_t chunkFor(int64_t dk, int64_t dv, ssmc::Target target) {
    auto balanced = int64_t(llvm::PowerOf2Ceil(2 * dk * dv / (dk + dv)));
    return target == ssmc::Target::Cuda ? std::clamp<int64_t>(balanced, 64, 256)
                                        : std::clamp<int64_t>(balanced / 2, 32, 128);
  }

  Term statesOf(Term keys, Term values, Term extra, Term initial, bool reverse, Type element = {},
                Extent steps = 0) const {
    steps = steps == 0 ? Extent(chunk) : steps;
    Shape shape = replaced(initial.shape(), timeAxis, 0, ceilDivide(length, steps) + 1);
    return q.site.make<MlstmStatesOp>(shape, element ? element : operand, keys, values, initial,
                                      form.source, form.level, extra, steps, reverse, isHopper);
  }

  /// Builds an ssm.mlstm_read, with the attribute `keys` if `own` is given.
  Term readOf(Term a, Term b, Term c, Term states, Term extra, bool reverse, Term own = {}) const {
    bool keys = bool(own);
    return q.site.infer<MlstmReadOp>(a, b, c, keys ? own : c, states, form.source, form.level,
                                     extra, chunk, reverse, isHopper, keys);
  }

  Terms gradients(Term states, const Terms &cotangents) const {
    Type exact = form.level.element();
    Term g = cotangents[0].to(operand), extra = cotangents[1].to(exact);
    Term adjoints = statesOf(q, g, extra, cotangents[2], true);
    Term dq = readOf(g, v, k, states, extra, /*reverse=*/false, q);
    Term dk = readOf(v, g, q, adjoints, extra, /*reverse=*/true, k);
    Term dv = readOf(k, q, g, adjoints, extra.like(0), /*reverse=*/true);
    Extent width = k.size(3);
    auto sum = [&](Term read, int64_t which) { return read.pick(3, width + which).to(exact); };
    Term taken = sum(dq, 0) + (sum(dq, 1) + sum(dq, 2));
    Term givenOn = sum(dk, 0), given = givenOn + (sum(dk, 1) + sum(dk, 2));

    // A forget gate's gradient is the sum of taken - given over all later steps, so rounding errors
    // would accumulate along the sequence. At the end of a chunk the same gradient, `crossing`,
    // also follows directly from the state and its cotangent. The difference between the two is
    // added at each chunk's first step, which keeps errors within their chunk. In exact arithmetic
    // it is zero for inner chunks.
    Extent chunks = states.size(timeAxis) - 1;
    Term through =
        states.slice(timeAxis, 0, chunks).to(wide) * adjoints.slice(timeAxis, 1, chunks).to(wide);
    Term first = q.site.iota(chunks, 0) * double(chunk), next = first + double(chunk);
    Term decay = exp(at(form.level, first) - at(form.level, minimum(next, lastStep(next))));
    Term crossing = through.sum({3, 4}).to(exact) * decay + perChunk(givenOn, first);
    Term difference =
        perChunk(taken - given, first) + crossing - at(crossing, q.site.iota(chunks, 0) - 1);

    Term step = q.site.iota(length, 0);
    Term cut = (step.to(exact) * (1.0 / double(chunk))).to(step.element());
    Term levels = at(difference, select(equal(step, cut * double(chunk)), cut, -1)) -
                  at(crossing, select(equal(step, lastStep(step)), cut, -1)) - taken;
    return {dq.slice(3, 0, width).to(operand),
            dk.slice(3, 0, width).to(operand),
            dv.to(operand),
            given,
            levels,
            adjoints.pick(timeAxis, 0).to(wide)};
  }

  Term lastStep(Term like) const { return like.likeRuntime(length - 1); }

  /// Zero for an index out of range.
  static Term at(Term x, Term index) { return gather(x, index, timeAxis); }

  /// The sums over the chunks that have these first steps.
  Term perChunk(Term x, Term first) const {
    Term total = cumulativeSum(x, timeAxis);
    return at(total, minimum(first + double(chunk - 1), lastStep(first))) - at(total, first - 1);
  }
};

/// Backward reads the rounded quotient, so the sums need not be saved.
Term divide(Term y, Term divisor, Type element) {
  Term inverse = (1 / divisor).spread(3, y.shape());
  return withBackward(
      {(y * inverse).to(element)}, {y, divisor}, [&](const Terms &h, const Terms &g) {
        Term share = g[0].to(y.element());
        return Terms{share * inverse, -(share * h[0].to(y.element())).sum(3) / divisor};
      })[0];
}

Terms chunkwiseMlstm(MlstmOp op, OpSite site, ssmc::Target target) {
  MlstmForm form(op, site);
  Terms made = attendInChunks(site(op.getQ()), site(op.getK()), site(op.getV()), form, target);
  return form.results(divide(made[0], form.divisor(made[1]), elementOf(op.getV())), made[2]);
}

/// Queries and keys are positive, since a normaliser that cancels would amplify all rounding.
SmallVector<Term> sampleMlstm(MlstmOp op, const Sampler &sampler) {
  int64_t length = sampler.isSmall ? Sampler::smallLength : 2048;
  auto like = [&](Value x, bool hasTime) {
    Shape shape{sampler.isSmall ? 1 : sampler.rows(length * shapeOf(op.getV())[3].hint() / 4), 2};
    for (Extent size : shapeOf(x).drop_front(2))
      shape.push_back(hasTime && shape.size() == 2 ? length : size.hint());
    return sampler.input(shape, elementOf(x));
  };
  Term q = abs(like(op.getQ(), true)), k = abs(like(op.getK(), true)), v = like(op.getV(), true);
  Term input = -abs(like(op.getInput(), true)), forget = -exp(like(op.getForget(), true) - 3);
  Term c = like(op.getC(), false), n = abs(like(op.getN(), false));
  Term m = detach(like(op.getM(), false)).like(0);
  SmallVector<Term> results = sampler.remake(op, {q, k, v, input, forget, c, n, m}, {v, c, n, m});
  results.pop_back();
  return results;
}

/// The chunkwise form is always the faster, but it has only a first derivative.
void offerMlstm(Operation *any, Choice &choice) {
  auto op = dyn_cast<MlstmOp>(any);
  if (!op)
    return;
  choice.subject = "mLSTM of length " + std::to_string(shapeOf(op.getQ())[timeAxis].hint());
  choice.obstacle = obstacleToChunks(op.getK(), op.getV(), choice.target);
  if (choice.obstacle.empty() && (choice.decompose || op->getParentOfType<CustomOp>()))
    choice.obstacle = "fusion is off, or this is part of a derivative";
  auto build = [op](std::optional<ssmc::Target> kernels, OpSite site) {
    site.location = raisedLocation(op, MlstmOp::getOperationName());
    return kernels ? chunkwiseMlstm(op, site, *kernels) : MlstmOp(op).decompose(site);
  };
  if (choice.obstacle.empty()) {
    choice.algorithms.push_back(
        {"chunkwise kernels", 0, std::bind_front(build, choice.target.portable())});
    if (choice.target.isHopper)
      choice.algorithms.push_back(
          {"hopper", 0, std::bind_front(build, choice.target), /*needsTrial=*/true});
  }
  choice.plain = "plain ops";
  choice.algorithms.push_back({choice.plain.str(), 0, std::bind_front(build, std::nullopt)});
  choice.sizeClass =
      llvm::formatv("mLSTM in {0} with a {1} x {2} state", dtypeName(elementOf(op.getQ())),
                    shapeOf(op.getK())[3].hint(), shapeOf(op.getV())[3].hint());
  choice.sample = [op](const Sampler &sampler) { return sampleMlstm(op, sampler); };
}

} // namespace

StringRef obstacleToChunks(Value k, Value v, ssmc::Target target) {
  auto [narrow, wide] = std::minmax({shapeOf(k)[3], shapeOf(v)[3]});
  if (target.needsPlainKernels())
    return "its kernels need sm_80";
  if (shapeOf(k)[timeAxis] == 1)
    return "it is a single step";
  if (narrow == 1)
    return "a head has one feature";
  if (target == ssmc::Target::Cuda && !isHalf(elementOf(k)))
    return "tensor cores need autocast";
  if (target == ssmc::Target::Cuda && wide > widestOnChip)
    return "a head has over 512 features";
  return "";
}

SmallVector<Term> attendInChunks(Term q, Term k, Term v, const ChunkWeights &weights,
                                 ssmc::Target target) {
  return Chunkwise(q, k, v, weights, target).results;
}

const Family recurrenceFamily{.offerAlgorithms = offerMlstm, .attachInterfaces = streamMlstm};

} // namespace mlir::ssm
