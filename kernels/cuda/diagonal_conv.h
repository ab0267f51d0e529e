// diagonal_conv: y[b, h, t] = skip[h] u[b, h, t] + the sum over s <= t of
//   u[b, h, s] Re sum_n v[h, n] z[h, n]^(t - s),
// with z = exp(x), or the same with time reversed. For each chunk (chunks.h),
//   y = u Near + state Out,   state <- z^64 state + u In.
//
// Layout     Shared memory has the three tables and, for a tile of 64 chunks, u, the states before
//            each chunk, and float sums: first u In, then y. A state's parts alternate.
// Ownership  A warp has 16 chunks and half of the columns of each product.
// Cost       The stages' bytes, once; 192 multiply-adds on tensor cores for each element.
#pragma once

#include "cuda/chunks.h"

namespace ssmc::cuda {

template <bool Reverse, class Modes, class Signal, class Store>
struct DiagonalConv {
  static constexpr int side = Chunks::steps;
  struct Shared {
    SharedMatrix<BFloat, side, side> in, out, near, signal, states;
    SharedMatrix<float, side, side> sums;
    float taps[side];
  };
  static constexpr int threads = Chunks::threads, resident = 2, shared_bytes = sizeof(Shared);

  Chunks chunks;
  Modes modes;
  Signal signal;
  Store store;

  /// A step's place in its chunk, from its place in the order of the recurrence; and back.
  static SSMC_INLINE int mirrored(int step) { return Reverse ? side - 1 - step : step; }

  SSMC_INLINE void operator()(Index block) const {
    Shared &shared = *shared_memory<Shared>();
    const Chunks::Share own = chunks.share(block);
    const Complex<float> leap = build_tables(own.channel);
    const int row = warp_index() % 4 * 16, column = warp_index() / 4 * 32;
    Complex<float> state{};
    Index left_in_row = 0;
#pragma unroll 1
    for (Index done = 0; done < own.end - own.begin; done += side) {
      const Index first = Reverse ? own.end - 1 - done : own.begin + done;
      for_runs(own, first, [&](int chunk, int step, Chunks::Place at) {
        float x[8];
        read_run(x, signal, at.left, at.row, own.channel, at.time);
        shared.signal.put_run(chunk, step, x);
      });
      fetch_ahead(signal, own, Reverse ? first - side : first + side);
      fetch_ahead(store, own, first);
      sync_block();
      float sums[4][4] = {}, y[4][4] = {};
      multiply(sums, shared.signal, row, shared.in, column);
      shared.sums.put(sums, row, column);
      sync_block();
      // Blocks that share a multiprocessor take different warps, and so different schedulers.
      if (warp_index() == block % Chunks::warps)
        carry(state, leap, left_in_row);
      multiply(y, shared.signal, row, shared.near, column);
      sync_block();
      multiply(y, shared.states, row, shared.out, column);
      shared.sums.put(y, row, column);
      sync_block();
      for_runs(own, first, [&](int chunk, int step, Chunks::Place at) {
        Values<float, 1, 8> values;
        load_vector(values.at[0], &shared.sums.at[chunk][step]);
        if (at.left > 0)
          call<8>(store, at.left, at.row, own.channel, at.time, values.in(), Nothing{});
      });
    }
  }

  template <class Visit>
  SSMC_INLINE void for_runs(const Chunks::Share &own, Index first, Visit visit) const {
    const int step = thread_index() % 8 * 8;
#pragma unroll 1
    for (int chunk = thread_index() / 8; chunk < side; chunk += threads / 8)
      visit(chunk, step, chunks.place(own, Reverse ? first - chunk : first + chunk, step));
  }

  template <class Stage>
  SSMC_INLINE void fetch_ahead(const Stage &stage, const Chunks::Share &own, Index first) const {
    const int chunk = thread_index() / 4;
    const Chunks::Place at =
        chunks.place(own, Reverse ? first - chunk : first + chunk, thread_index() % 4 * 16);
    if (at.left > 0)
      prefetch<float>(stage, at.row, own.channel, at.time);
  }

  SSMC_INLINE void carry(Complex<float> &state, Complex<float> leap, Index &left_in_row) const {
    Shared &shared = *shared_memory<Shared>();
#pragma unroll 8
    for (int chunk = 0; chunk < side; ++chunk) {
      if (left_in_row-- == 0) {
        state = {};
        left_in_row = chunks.per_row.value - 1;
      }
      shared.states.put_pair(chunk, 2 * lane_index(), state.re, state.im);
      state = load_as<Complex<float>>(&shared.sums.at[chunk][2 * lane_index()])
                  .plus_product(state, leap);
    }
  }

  /// Returns z^64. The tables are ready after the next barrier.
  SSMC_INLINE Complex<float> build_tables(Index channel) const {
    Shared &shared = *shared_memory<Shared>();
    const auto given = chunks.mode<5>(modes, channel);
    const Complex<float> v{float(given.at[0][0]), float(given.at[1][0])};
    // A mode without weight adds nothing, however fast it grows.
    const Complex<double> x{v.re == 0 && v.im == 0 ? least(given.at[2][0], 0.0) : given.at[2][0],
                            given.at[3][0]};
    const int first = warp_index() * (side / Chunks::warps), part = 2 * lane_index();
    Complex<float> now = chunks.power_of(x, first);
#pragma unroll 1
    for (int j = first; j < first + side / Chunks::warps; ++j) {
      shared.in.put_pair(mirrored(side - 1 - j), part, now.re, now.im);
      float tap = (v * now).re + (j == 0 && part == 0 ? float(given.at[4][0]) : 0.0F);
      for (int mask = 1; mask < warp_size; mask *= 2)
        tap += shuffle_xor(tap, mask);
      if (part == 0)
        store_as(shared.taps + j, tap);
      now = chunks.power_of(x, j + 1);
      store_as(&shared.out.at[part][mirrored(j)], narrow<BFloat>((v * now).re));
      store_as(&shared.out.at[part + 1][mirrored(j)], narrow<BFloat>(-(v * now).im));
    }
    sync_block();
    for (int from = warp_index(); from < side; from += Chunks::warps) {
      const auto tap = [&](int to) {
        const int lag = mirrored(to) - mirrored(from);
        return lag < 0 ? 0.0F : load_as<float>(shared.taps + lag);
      };
      shared.near.put_pair(from, part, tap(part), tap(part + 1));
    }
    return chunks.power_of(x, side);
  }
};

template <class T, bool Reverse, class Modes, class Signal, class Store>
Status diagonal_conv(const Launch &launch, DiagonalShape shape, const Modes &modes,
                     const Signal &signal, const Store &store) {
  static_assert(std::is_same_v<T, float>);
  using Kernel = DiagonalConv<Reverse, Modes, Signal, Store>;
  if (shape.modes > Chunks::modes)
    return "diagonal_conv takes at most 32 modes";
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Chunks chunks(shape, multiprocessors * Kernel::resident);
  return start(launch, shape.channels * chunks.splits(), Kernel{chunks, modes, signal, store});
}

} // namespace ssmc::cuda
