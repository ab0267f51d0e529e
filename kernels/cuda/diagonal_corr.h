// diagonal_corr: store(0, h, n) takes the sums over b and s <= t of y[b, h, t] u[b, h, s] times
// z^(t - s) and times (t - s) z^(t - s), for z = exp(x[h, n]), and then the plain sum over s = t.
// cpu/diagonal_corr.h derives the chunked form.
//
// Layout     Shared memory has the table [z^j, j z^j] and, for a tile of 32 chunks (chunks.h), y
//            above u with each chunk mirrored, and their float products with the table.
// Ownership  A warp has 16 x 64 of those products and, for the whole launch, 16 x 32 of the sums of
//            pairs within a chunk. Each block leaves a part, and a second launch adds them.
// Cost       The stages' bytes, once; 320 multiply-adds on tensor cores for each element.
#pragma once

#include "cuda/chunks.h"
#include "cuda/parts.h"

namespace ssmc::cuda {

template <class Modes, class Later, class Earlier, int Width>
struct DiagonalCorr {
  static constexpr int side = Chunks::steps, tile = side / 2;
  using Number = Complex<float>;
  struct Shared {
    SharedMatrix<BFloat, side, 2 * side> table;
    SharedMatrix<BFloat, 2 * tile, side> signals;
    SharedMatrix<float, 2 * tile, 2 * side> sums;
    float lags[side];
  };
  static constexpr int threads = Chunks::threads, resident = 2, shared_bytes = sizeof(Shared);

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
    Shared &shared = *shared_memory<Shared>();
    const Chunks::Share own = chunks.share(block);
    const auto given = chunks.mode<2>(modes, own.channel);
    const Complex<double> x{given.at[0][0], given.at[1][0]};
#pragma unroll 1
    for (int j = warp_index(); j < side; j += Chunks::warps) {
      const Number z = chunks.power_of(x, j);
      shared.table.put_pair(j, 2 * lane_index(), z.re, z.im);
      shared.table.put_pair(j, side + 2 * lane_index(), z.re * float(j), z.im * float(j));
    }
    const Number leap = chunks.power_of(x, side);
    const bool carries = warp_index() == block % Chunks::warps;
    const int row = warp_index() % 4 * 16, half = warp_index() / 4;
    Carry carried{};
    float pairs[4][4] = {};
#pragma unroll 1
    for (Index first = own.begin; first < own.end; first += tile) {
      read_tile(own, first);
      sync_block();
      float sums[8][4] = {};
      multiply(sums, shared.signals, row, shared.table, half * side);
      shared.sums.put(sums, row, half * side);
#pragma unroll
      for (int chunk = 0; chunk < tile; chunk += 16) {
        uint32_t y[4];
        shared.signals.template left<true>(y, chunk, row);
        multiply(pairs, y, shared.signals, tile + chunk, half * 32);
      }
      sync_block();
      if (carries)
        carry(carried, leap, int(least<Index>(tile, own.end - first)));
    }
    sync_block();
    shared.sums.put(pairs, row, half * 32);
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

  SSMC_INLINE void read_tile(const Chunks::Share &own, Index first) const {
    Shared &shared = *shared_memory<Shared>();
    const int chunk = thread_index() / 8, step = thread_index() % 8 * 8;
    const Chunks::Place at = chunks.place(own, first + chunk, step);
    float y[8], u[8];
    read_run(y, later, at.left, at.row, own.channel, at.time);
    read_run(u, earlier, at.left, at.row, own.channel, at.time);
    if (const auto next = chunks.place(own, first + tile + chunk, step); next.left > 0) {
      prefetch<float>(later, next.row, own.channel, next.time);
      prefetch<float>(earlier, next.row, own.channel, next.time);
    }
    shared.signals.put_run(chunk, step, y);
    shared.signals.put_run(tile + chunk, side - 8 - step,
                           {u[7], u[6], u[5], u[4], u[3], u[2], u[1], u[0]});
  }

  SSMC_INLINE void carry(Carry &c, Number leap, int count) const {
    const auto sum = [](int row, int which) {
      return load_as<Number>(
          &shared_memory<Shared>()->sums.at[row][which * side + 2 * lane_index()]);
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
    const float *lags = shared_memory<Shared>()->lags;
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
