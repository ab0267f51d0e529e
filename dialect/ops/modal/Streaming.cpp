// A long convolution on a stream: as a recurrence if it is a diagonal SSM, and otherwise in parts.

#include "dialect/ops/conv/Partitioned.h"
#include "dialect/ops/modal/DiagonalSystem.h"

namespace mlir::ssm {
namespace {

/// With z = exp(x), the state is s = sum over earlier steps of u z^(steps since). Over T steps,
///   y[t] = long_conv(u, k)[t] + Re sum_n v z^(t + 1) s,
///   s' = z^T s + sum_t u[t] z^(T - 1 - t).
/// The state is f64, like the modes, so that no error builds up however long the stream runs.
Term advance(const DiagonalSystem &system, StreamBlock &block) {
  Term u = block.operands[0];
  OpSite site = block.site;
  int64_t time = u.rank() - 1;
  auto [v, x, skip] = system.build(site);
  Shape shape = resized(u.shape(), time, system.modes());
  // With the parts and the modes slowest, a single step works on whole vectors of channels.
  Term state = block.state(shape, x.element(), replaced(allAxes(time), 0, 0, {time + 1, time}));
  Term weights = v.broadcast(shape);
  Term decayed = state * exp(x).broadcast(shape);
  if (block.count == 1) {
    Term next = decayed + u.to(state.element()).broadcast(shape);
    block.keep(state, next);
    Term y = real(weights * next).sum({time}).reshape(u.shape());
    return (y + skip.broadcast(u.shape()) * u.to(skip.element())).to(u.element());
  }
  Term rates = asReal(x.broadcast(shape)),
       k = vandermonde(v, asReal(x), block.longest, u.element());
  k = k +
      select(equal(site.iota(k.shape(), time), 0), skip.to(u.element()).broadcast(k.shape()), 0);
  block.keep(state, state * exp(x * x.likeRuntime(block.count)).broadcast(shape) +
                        project(u.flip(time), rates));
  return site.make<LongConvOp>(u.shape(), u.element(), u, stretchOf(k, time, 0, block.count)) +
         vandermonde(weights * decayed, rates, block.count, u.element());
}

std::optional<BlockRule> longConvRule(LongConvOp op, const TimeQuery &query) {
  std::optional<DiagonalSystem> system = DiagonalSystem::of(op);
  if (!system || query.axis != rankOf(op) - 1 || query.varies(op.getK()))
    return partitionedRule(op, query);
  return BlockRule{{{.axis = query.axis, .zeros = true}, {}},
                   [=](StreamBlock &block) { return SmallVector<Term>{advance(*system, block)}; },
                   Evidence::Recurrence,
                   /*carries=*/true};
}

} // namespace

void streamLongFilters(MLIRContext &context) {
  WithBlockRule<LongConvOp, longConvRule>::attach(context);
}

} // namespace mlir::ssm
