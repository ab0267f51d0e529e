// The filter and the signal are cut into parts of P steps, where no block is longer than P.
//
// The filter's first part is applied to the latest 2P steps in every block. Its other parts reach
// only those of the signal that are complete, so what they add to the next P outputs is known as
// soon as a part of the signal is. That sum is one product of spectra for each part.

#include "dialect/ops/conv/Partitioned.h"

namespace mlir::ssm {
namespace {

constexpr int64_t shortestPart = 64;

Term spectrumOf(Term x) { return asComplex(x.site.infer<RfftOp>(x, Real(1.0))); }

/// The filter's spectra hold the scale.
Term signalOf(Term spectrum, int64_t size) {
  return spectrum.site.make<IrfftOp>(resized(spectrum.shape(), spectrum.rank() - 1, size),
                                     partType(spectrum.element()), asReal(spectrum), Real(1.0));
}

/// What the later parts of the filter add to this block. `recent` holds the 2P steps before the
/// block and then the block, and `spectra` is [..., parts, P + 1].
Term tailOf(StreamBlock &block, Term recent, Term spectra, int64_t part) {
  OpSite site = block.site;
  int64_t time = recent.rank() - 1, parts = spectra.size(time);
  Shape history = replaced(recent.shape(), time, 1, {parts, part + 1});
  Term filled = block.state({}, site.builder->getI64Type()),
       earlier = block.state(history, spectra.element()),
       current = block.state(resized(recent.shape(), time, part), recent.element());
  Term total = filled + filled.likeRuntime(block.count), size = filled.likeRuntime(part);
  Term completes = branch(total >= size);

  auto from = [&](Term start, Extent count) {
    return site.iota(count, 0) + start.broadcast(count);
  };
  Term newest = stack(spectrumOf(gather(recent, from(size - filled, 2 * part), time)), time);
  Term latest = parts == 1 ? newest : concat({newest, earlier.slice(time, 0, parts - 1)}, time);
  Term sums = (latest * spectra.broadcast(history)).sum(time);
  Term next = onlyIf(completes, signalOf(sums, 2 * part).slice(time, part, part), current);

  block.keep(filled, select(total >= size, total - size, total));
  block.keep(earlier, onlyIf(completes, latest, earlier));
  block.keep(current, next);
  return gather(concat({current, next}, time), from(filled, block.count), time);
}

Term convolve(StreamBlock &block, Term u, Term k) {
  int64_t time = u.rank() - 1, taps = k.size(time);
  int64_t part = std::max<int64_t>(shortestPart, llvm::PowerOf2Ceil(block.longest));
  int64_t parts = llvm::divideCeilSigned(taps, part);
  Term spectra = spectrumOf((k * k.likeRuntime(0.5 / double(part)))
                                .pad(time, 0, parts * part - taps)
                                .split(time, {parts, part})
                                .pad(time + 1, 0, part));

  Term past = block.state(resized(u.shape(), time, 2 * part), u.element());
  Term recent = concat({past, u}, time), latest = stretchOf(recent, time, block.count, 2 * part);
  block.keep(past, latest);
  Term spectrum = spectrumOf(latest);
  Term y = signalOf(spectrum * spectra.pick(time, 0).broadcast(spectrum.shape()), 2 * part);
  y = stretchOf(y, time, 2 * part - block.count, block.count);
  return parts == 1 ? y : y + tailOf(block, recent, spectra.slice(time, 1, parts - 1), part);
}

} // namespace

std::optional<BlockRule> partitionedRule(LongConvOp op, const TimeQuery &query) {
  int64_t time = query.axis, offset = op.getOffset();
  if (time != rankOf(op) - 1)
    return stepwiseRule(op, time, {time, shapeOf(op.getK())[time] == 1 ? -1 : time});
  // For a single sequence, nothing in their shapes tells the signal from the filter.
  unsigned signal = !query.varies(op.getU()) && query.varies(op.getK()) &&
                    shapeOf(op.getK()).drop_back() == shapeOf(op.getU()).drop_back();
  auto build = [=](StreamBlock &block) {
    return SmallVector<Term>{convolve(block, block.operands[signal], block.operands[1 - signal])};
  };
  BlockRule rule{{{}, {}}, build, Evidence::Recurrence, /*carries=*/true};
  rule.operands[signal] = {.axis = time, .first = offset, .last = offset, .zeros = true};
  if (2 * offset >= shapeOf(op.getOperand(signal))[time])
    return looksAhead(rule, "this filter reaches over half of the example's later steps");
  return rule;
}

} // namespace mlir::ssm
