// Splits a matrix scan along time, when its rows and columns cannot fill the chip. Without `erase`,
// the steps of a segment map each element of the state to decay * element + gain. One launch finds
// those two for all segments. A block of the main kernel then applies them for the segments before
// its own. The cotangent of the state does the same in reverse, with q for k and dy for v.
//
// Layout     A block leaves its decays and its gains in two slots of the workspace.
// Ownership  As in matrix_steps.h.
// Cost       About that of forward without its outputs.
#pragma once

#include "scan/cuda/matrix_steps.h"

namespace ssmc::cuda::matrix {

/// How many segments to cut `chunks` into, given the blocks that each segment has.
template <class R>
Status count_segments(Index blocks, Index chunks, Index &segments) {
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  // Each block goes through the earlier segments' slots, so there must not be too many.
  const Index wanted = least<Index>(Index(4) * multiprocessors / blocks, 128);
  segments =
      R::erases || blocks >= multiprocessors ? 1 : ceil_div(chunks, ceil_div(chunks, wanted));
  return nullptr;
}

template <class R, bool Reverse>
struct Summarise {
  using T = typename R::Real;
  using Patch = typename R::Patch;
  static constexpr int steps = R::long_tile;
  using Tile = typename R::template Tile<steps>;
  static constexpr int threads = matrix::threads, resident = 2, shared_bytes = sizeof(Tile);

  Division division;
  typename R::Operands operands;
  T *slots;

  SSMC_INLINE void operator()(Index block) const {
    const Place at = division.place(block, R::width);
    if (at.segment == (Reverse ? 0 : division.segments.value - 1))
      return;
    const int keys = int(division.shape.keys);
    const Patch rates = operands.scaled_rates(at, keys);
    Patch decay, gain{};
    R::for_patch([&](int r, int c) { decay.at[r][c] = 1; });
    Tile &tile = *shared_memory<Tile>();
    typename Tile::Fetched fetched;
    const Index tiles = ceil_div(at.end - at.first, steps);
    const auto fetch = [&](Index done) {
      const Index t = at.first + (Reverse ? tiles - 1 - done : done) * steps;
      const int count = done < tiles ? int(least<Index>(at.end - t, steps)) : 0;
      fetched.fetch(operands, at, keys, t, count);
      return count;
    };
    int count = fetch(0);
#pragma unroll 1
    for (Index done = 0; done < tiles; ++done) {
      sync_block();
      fetched.put(tile, count);
      sync_block();
      count = fetch(done + 1);
#pragma unroll 4
      for (int s = 0; s < steps; ++s) {
        const auto step = tile.step(Reverse ? steps - 1 - s : s);
        R::for_patch([&](int r, int c) {
          const T factor = step.factor(rates, r, c), added = step.k[r] * step.v[c];
          decay.at[r][c] = R::decayed(factor, decay.at[r][c], -T(0));
          gain.at[r][c] = Reverse ? R::decayed(factor, gain.at[r][c] + added, -T(0))
                                  : R::decayed(factor, gain.at[r][c], added);
        });
      }
    }
    decay.save(slots, 2 * block);
    gain.save(slots, 2 * block + 1);
  }
};

template <class R>
typename R::Real *take_summaries(Workspace &workspace, Index blocks, Index segments) {
  return workspace.take<typename R::Real>(segments > 1 ? 2 * blocks * R::Patch::slot_size : 0);
}

template <class R, bool Reverse>
Status summarise(const Launch &launch, const Division &division,
                 const typename R::Operands &operands, typename R::Real *slots) {
  if constexpr (!R::erases)
    if (division.segments.value > 1)
      return start(launch, division.blocks(), Summarise<R, Reverse>{division, operands, slots});
  return nullptr;
}

/// Takes `state` through the segments that come before this block's, or with `Reverse` after it.
template <class R, bool Reverse>
SSMC_INLINE void pass_segments(typename R::Patch &state, const Division &division, const Place &at,
                               Index block, const typename R::Real *slots) {
#pragma unroll 1
  for (Index away = Reverse ? division.segments.value - 1 - at.segment : at.segment;
       !R::erases && away > 0; --away) {
    const Index other = block + (Reverse ? away : -away) * division.groups.value;
    typename R::Patch decay, gain;
    decay.restore(slots, 2 * other);
    gain.restore(slots, 2 * other + 1);
    // A product of growing decays may overflow, but a state of zero stays zero.
    R::for_patch([&](int r, int c) {
      auto &element = state.at[r][c];
      element = element == 0 ? gain.at[r][c] : R::decayed(decay.at[r][c], element, gain.at[r][c]);
    });
  }
}

} // namespace ssmc::cuda::matrix
