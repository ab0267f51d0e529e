// diagonal_corr: store(0, h, n) takes the sums over b and s <= t of y[b, h, t] u[b, h, s] times
// z^(t - s) and times (t - s) z^(t - s), for z = exp(x[h, n]), and then the plain sum over s = t.
// modal/cpu/diagonal_corr.h derives the chunked form.
//
// Layout     Shared memory has the table [z^j, j z^j] and, for a tile of 32 chunks (chunks.h), y
//            above u with each chunk mirrored, and their float products with the table. Products
//            are summed over chunks, so y and u each have one scale for the tile.
// Ownership  A warp has 16 x 64 of those products and, for the whole launch, 16 x 32 of the sums of
//            pairs within a chunk. Each block leaves a part, and a second launch adds them.
// Cost       The stages' bytes, once; 320 multiply-adds on tensor cores for each element.
#pragma once

#include "modal/cuda/chunks.h"
#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

template <class Modes, class Later, class Earlier, int Width>
struct DiagonalCorr {
  static constexpr int side = Chunks::steps, tile = side / 2;
  using Number = Complex<float>;
  template <class T = Half>
  struct Shared {
    float for_combine_across[2 * Chunks::threads];
    SharedMatrix<T, side, 2 * side> table;
    SharedMatrix<T, 2 * tile, side> signals;
    SharedMatrix<float, 2 * tile, 2 * side> sums;
    float lags[side];
  };
  static constexpr int threads = Chunks::threads, resident = 2, shared_bytes = sizeof(Shared<>);

  Chunks chunks;
  Parts<double, 5, Width> parts;
  Modes modes;
  Later later;
  Earlier earlier;

  struct Carry {
    Number state, lagged;
    Complex<double> plain, weighted;
    Index left_in_row;
  };

  SSMC_INLINE void operator()(Index block) const {
    auto &shared = *shared_memory<Shared<>>();
    const Chunks::Share own = chunks.share(block);
    const auto given = chunks.mode<2>(modes, own.channel);
    const Complex<double> x{given.at[0][0], given.at[1][0]};
    const Format format = Format::of(x);
#pragma unroll 1
    for (int j = warp_index(); j < side; j += Chunks::warps)
      format.visit([&, z = chunks.power_of(x, j)]<class T>(T) {
        auto &table = shared_memory<Shared<T>>()->table;
        table.put_pair(j, 2 * lane_index(), z.re, z.im);
        table.put_pair(j, side + 2 * lane_index(), z.re * float(j), z.im * float(j));
      });
    const Number leap = chunks.power_of(x, side);
    const bool carries = warp_index() == block % Chunks::warps;
    Carry carried{};
    float pairs[4][4] = {};
#pragma unroll 1
    for (Index first = own.begin; first < own.end; first += tile) {
      const int chunk = thread_index() / 8, step = thread_index() % 8 * 8;
      const Chunks::Place at = chunks.place(own, first + chunk, step);
      const auto y = load_values<float, 1, 8>(later, at.left, at.row, own.channel, at.time);
      const auto u = load_values<float, 1, 8>(earlier, at.left, at.row, own.channel, at.time);
      if (const auto next = chunks.place(own, first + tile + chunk, step); next.left > 0) {
        prefetch<float>(later, next.row, own.channel, next.time);
        prefetch<float>(earlier, next.row, own.channel, next.time);
      }
      format.visit([&]<class T>(T) { multiply_tile<T>(y.at[0], u.at[0], pairs); });
      if (carries)
        carry(carried, leap, int(least<Index>(tile, own.end - first)));
    }
    sync_block();
    shared.sums.put(pairs, warp_index() % 4 * 16, warp_index() / 4 * 32);
    sync_block();
    if (const int lag = thread_index(); lag < side) {
      float sum = 0;
      for (int t = lag; t < side; ++t)
        sum += load_as<float>(&shared.sums.at[t][side - 1 - (t - lag)]);
      store_as(shared.lags + lag, sum);
    }
    sync_block();
    if (carries && lane_index() < chunks.count_modes)
      finish(own, x, carried);
  }

  /// Leaves the products with the table in `sums`, and adds those of y and u to `pairs`.
  template <class T>
  static SSMC_INLINE void multiply_tile(const float (&y)[8], const float (&u)[8],
                                        float (&pairs)[4][4]) {
    auto &shared = *shared_memory<Shared<T>>();
    float largest[] = {largest_of(y), largest_of(u)};
    combine_across<Combine::Max, threads>(largest, 1, threads);
    const Scale of_y = Scale::of<T>(largest[0]), of_u = Scale::of<T>(largest[1]);
    const int chunk = thread_index() / 8, step = thread_index() % 8 * 8;
    shared.signals.put_run(chunk, step, y, of_y.into);
    shared.signals.put_run(tile + chunk, side - 8 - step,
                           {u[7], u[6], u[5], u[4], u[3], u[2], u[1], u[0]}, of_u.into);
    sync_block();
    const int row = warp_index() % 4 * 16, half = warp_index() / 4;
    float sums[8][4] = {}, own[4][4] = {};
    multiply(sums, shared.signals, row, shared.table, half * side);
#pragma unroll
    for (int i = 0; i < 32; ++i)
      sums[i / 4][i % 4] *= row < tile ? of_y.back : of_u.back;
    shared.sums.put(sums, row, half * side);
#pragma unroll
    for (int first = 0; first < tile; first += 16) {
      uint32_t left[4];
      shared.signals.template left<true>(left, first, row);
      multiply(own, left, shared.signals, tile + first, half * 32);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i)
      pairs[i / 4][i % 4] += own[i / 4][i % 4] * of_y.back * of_u.back;
    sync_block();
  }

  SSMC_INLINE void carry(Carry &c, Number leap, int count) const {
    const auto sum = [](int row, int which) {
      return load_as<Number>(
          &shared_memory<Shared<>>()->sums.at[row][which * side + 2 * lane_index()]);
    };
    Number plain{}, weighted{};
#pragma unroll 4
    for (int chunk = 0; chunk < count; ++chunk) {
      if (c.left_in_row-- == 0) {
        c.state = c.lagged = {};
        c.left_in_row = chunks.per_row.value - 1;
      }
      const Number g = sum(chunk, 0);
      plain = plain.plus_product(g, c.state);
      weighted = weighted.plus_product(sum(chunk, 1), c.state).plus_product(g, c.lagged);
      c.lagged = sum(tile + chunk, 1).plus_product(leap, c.lagged + c.state * float(side));
      c.state = sum(tile + chunk, 0).plus_product(leap, c.state);
    }
    c.plain = c.plain + Complex<double>{plain.re, plain.im};
    c.weighted = c.weighted + Complex<double>{weighted.re, weighted.im};
  }

  SSMC_INLINE void finish(const Chunks::Share &own, Complex<double> x, const Carry &c) const {
    const float *lags = shared_memory<Shared<>>()->lags;
    const Complex<double> z = chunks.length > 1 ? power<double>(x, 1) : Complex<double>{};
    // Horner's rule, with the chunks' total as one more coefficient of z.
    Complex<double> plain{}, weighted{};
#pragma unroll 1
    for (int lag = side - 1; lag > 0; --lag) {
      const double sum = load_as<float>(lags + lag);
      plain = plain * z + Complex<double>{sum, 0};
      weighted = weighted * z + Complex<double>{sum * lag, 0};
    }
    plain = (plain + c.plain) * z;
    weighted = (weighted + c.weighted + c.plain) * z;
    const double at_zero = load_as<float>(lags);
    const double values[] = {plain.re + at_zero, plain.im, weighted.re, weighted.im, at_zero};
#pragma unroll
    for (int k = 0; k < 5; ++k)
      parts.data[parts.offset(own.split, k, 0, own.channel) + lane_index()] = values[k];
  }
};

template <class T, class Modes, class Later, class Earlier, class Store>
Status diagonal_corr(const Launch &launch, DiagonalShape shape, const Modes &modes,
                     const Later &later, const Earlier &earlier, const Store &store) {
  static_assert(std::is_same_v<T, float>);
  using Kernel = DiagonalCorr<Modes, Later, Earlier, Store::width>;
  if (shape.modes > Chunks::modes)
    return "diagonal_corr takes at most 32 modes";
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Chunks chunks(shape, multiprocessors * Kernel::resident);
  Workspace workspace(launch);
  const Parts<double, 5, Store::width> parts(workspace, chunks.splits(),
                                             {1, shape.channels, shape.modes});
  SSMC_TRY(start(launch, shape.channels * chunks.splits(),
                 Kernel{chunks, parts, modes, later, earlier}));
  return add_parts(launch, parts, store);
}

} // namespace ssmc::cuda
