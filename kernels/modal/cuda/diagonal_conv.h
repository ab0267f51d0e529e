// diagonal_conv: y[b, h, t] = skip[h] u[b, h, t] + the sum over s <= t of
//   u[b, h, s] Re sum_n v[h, n] z[h, n]^(t - s),
// with z = exp(x), or the same with time reversed. For each chunk (chunks.h),
//   y = u Near + (v z state) Out,   state <- z^64 state + u In,
// where Near is the Toeplitz matrix of the first 64 taps, In holds z^(63 - j) and Out holds z^j.
//
// Layout     Shared memory has the three tables and, for a tile of 64 chunks, an operand with a
//            scale for each chunk, first u and then the states, and float sums: first u In, then
//            the states before each chunk, then y. A state's parts alternate.
// Ownership  A warp has 16 chunks and half of the columns of each product.
// Cost       The stages' bytes, once; 192 multiply-adds on tensor cores for each element.
#pragma once

#include "modal/cuda/chunks.h"

namespace ssmc::cuda {

template <bool Reverse, class Modes, class Signal, class Store>
struct DiagonalConv {
  static constexpr int side = Chunks::steps;
  template <class T = Half>
  struct Shared {
    SharedMatrix<T, side, side> in, out, near, operand;
    SharedMatrix<float, side, side> sums;
    float taps[side], scales[side];
  };
  static constexpr int threads = Chunks::threads, resident = 2, shared_bytes = sizeof(Shared<>);

  Chunks chunks;
  Modes modes;
  Signal signal;
  Store store;

  /// What the recurrence over chunks keeps for this lane's mode.
  struct Carry {
    Complex<float> leap, weight; ///< z^64 and v z.
    Complex<float> state;
    Index left_in_row;
  };

  /// Converts between a step's position in its chunk and its order in the recurrence.
  static SSMC_INLINE int mirrored(int step) { return Reverse ? side - 1 - step : step; }

  SSMC_INLINE void operator()(Index block) const {
    const Chunks::Share own = chunks.share(block);
    const auto given = chunks.mode<5>(modes, own.channel);
    const Complex<float> v{float(given.at[0][0]), float(given.at[1][0])};
    // A mode with v = 0 adds nothing. Stop it from growing, or it could give 0 * infinity.
    const Complex<double> x{v.re == 0 && v.im == 0 ? least(given.at[2][0], 0.0) : given.at[2][0],
                            given.at[3][0]};
    const Format format = Format::of(x);
    float near_scale = 0;
    format.visit([&]<class T>(T) { near_scale = build_tables<T>(v, x, float(given.at[4][0])); });
    Carry carried{chunks.power_of(x, side), v * chunks.power_of(x, 1), {}, 0};
    // One warp carries the state. Blocks choose different ones, to spread over the schedulers.
    const bool carries = warp_index() == block % Chunks::warps;
#pragma unroll 1
    for (Index done = 0; done < own.end - own.begin; done += side) {
      const Index first = Reverse ? own.end - 1 - done : own.begin + done;
      for_runs([&](int chunk, int step) {
        const Chunks::Place at = place(own, first, chunk, step);
        const auto u = load_values<float, 1, 8>(signal, at.left, at.row, own.channel, at.time);
        format.visit([&]<class T>(T) { put_operand<T>(chunk, step, u.at[0]); });
      });
      fetch_ahead(signal, own, Reverse ? first - side : first + side);
      fetch_ahead(store, own, first);
      format.visit([&]<class T>(T) { convolve<T>(carried, carries, near_scale); });
      for_runs([&](int chunk, int step) {
        Values<float, 1, 8> y;
        load_vector(y.at[0], &shared_memory<Shared<>>()->sums.at[chunk][step]);
        if (const Chunks::Place at = place(own, first, chunk, step); at.left > 0)
          call<8>(store, at.left, at.row, own.channel, at.time, y.in(), Nothing{});
      });
    }
  }

  /// A tile's chunks are counted from `first`, in the order of the recurrence.
  SSMC_INLINE Chunks::Place place(const Chunks::Share &own, Index first, int chunk,
                                  int step) const {
    return chunks.place(own, Reverse ? first - chunk : first + chunk, step);
  }

  /// Eight neighbouring threads have a chunk.
  template <class Visit>
  static SSMC_INLINE void for_runs(Visit visit) {
#pragma unroll 1
    for (int chunk = thread_index() / 8; chunk < side; chunk += threads / 8)
      visit(chunk, thread_index() % 8 * 8);
  }

  template <class T>
  static SSMC_INLINE void put_operand(int chunk, int column, const float (&x)[8]) {
    auto &shared = *shared_memory<Shared<T>>();
    const Scale scale = Scale::of<T>(across_warp<Combine::Max>(largest_of(x), 8));
    shared.operand.put_run(chunk, column, x, scale.into);
    if (column == 0)
      store_as(shared.scales + chunk, scale.back);
  }

  /// Takes a tile from u in `operand` to y in `sums`.
  template <class T>
  SSMC_INLINE void convolve(Carry &carried, bool carries, float near_scale) const {
    auto &shared = *shared_memory<Shared<T>>();
    const int row = warp_index() % 4 * 16, column = warp_index() / 4 * 32;
    const auto add_product = [&](float (&to)[4][4], const auto &table, float table_scale) {
      float product[4][4] = {};
      multiply(product, shared.operand, row, table, column);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto scale = load_as<float>(shared.scales + row + half * 8 + lane_index() / 4);
#pragma unroll
        for (int i = 0; i < 8; ++i)
          to[i / 2][half * 2 + i % 2] += product[i / 2][half * 2 + i % 2] * table_scale * scale;
      }
    };
    float sums[4][4] = {}, y[4][4] = {};
    sync_block();
    add_product(sums, shared.in, 1);
    shared.sums.put(sums, row, column);
    sync_block();
    if (carries)
      carry(carried);
    add_product(y, shared.near, near_scale);
    sync_block();
    for_runs([&](int chunk, int part) {
      float states[8];
      load_vector(states, &shared.sums.at[chunk][part]);
      put_operand<T>(chunk, part, states);
    });
    sync_block();
    add_product(y, shared.out, 1);
    shared.sums.put(y, row, column);
    sync_block();
  }

  template <class Stage>
  SSMC_INLINE void fetch_ahead(const Stage &stage, const Chunks::Share &own, Index first) const {
    const Chunks::Place at = place(own, first, thread_index() / 4, thread_index() % 4 * 16);
    if (at.left > 0)
      prefetch<float>(stage, at.row, own.channel, at.time);
  }

  SSMC_INLINE void carry(Carry &c) const {
#pragma unroll 8
    for (int chunk = 0; chunk < side; ++chunk) {
      if (c.left_in_row-- == 0) {
        c.state = {};
        c.left_in_row = chunks.per_row.value - 1;
      }
      float *const cell = &shared_memory<Shared<>>()->sums.at[chunk][2 * lane_index()];
      const auto sum = load_as<Complex<float>>(cell);
      store_as(cell, c.weight * c.state);
      c.state = sum.plus_product(c.state, c.leap);
    }
  }

  /// Returns the factor that undoes Near's scaling. The tables are ready after the next barrier.
  template <class T>
  SSMC_INLINE float build_tables(Complex<float> v, Complex<double> x, float skip) const {
    auto &shared = *shared_memory<Shared<T>>();
    const int first = warp_index() * (side / Chunks::warps), part = 2 * lane_index();
#pragma unroll 1
    for (int j = first; j < first + side / Chunks::warps; ++j) {
      const Complex<float> z = chunks.power_of(x, j);
      shared.in.put_pair(mirrored(side - 1 - j), part, z.re, z.im);
      store_as(&shared.out.at[part][mirrored(j)], narrow<T>(z.re));
      store_as(&shared.out.at[part + 1][mirrored(j)], narrow<T>(-z.im));
      const float tap = across_warp<Combine::Sum>((v * z).re + (j == 0 && part == 0 ? skip : 0.0F));
      if (part == 0)
        store_as(shared.taps + j, tap);
    }
    sync_block();
    const auto two = load_as<Complex<float>>(shared.taps + part);
    const Scale scale = Scale::of<T>(across_warp<Combine::Max>(fmaxf(abs(two.re), abs(two.im))));
    for (int from = warp_index(); from < side; from += Chunks::warps) {
      const auto tap = [&](int to) {
        const int lag = mirrored(to) - mirrored(from);
        return lag < 0 ? 0.0F : load_as<float>(shared.taps + lag) * scale.into;
      };
      shared.near.put_pair(from, part, tap(part), tap(part + 1));
    }
    return scale.back;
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
