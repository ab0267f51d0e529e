// vandermonde_adjoint: store(0, row, n) takes the sum over l of g[row, l] exp(x[row, n] l), as
//   sum over i of exp(64 i x) * (sum over j of g[64 i + j] exp(j x))     (powers.h).
//
// Layout     Shared memory holds fine[j][n] = exp(j x), and 4,096 steps of g at a time.
// Ownership  A block has 32 modes of one row. A lane has one mode, and a warp 8 values of i. The
//            outer sum is in double.
// Cost       g is read once for each 32 modes. For each mode and step, 2 fused multiply-adds and
//            at most 1 / 32 of a complex exponential.
#pragma once

#include "modal/cuda/powers.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <class T, class Modes, class Signal, class Store>
struct VandermondeAdjoint {
  static constexpr int side = PowerTile::side, steps = PowerTile::steps, chunk = PowerTile::modes;
  static_assert(chunk == warp_size);

  struct Shared {
    T signal[steps];
    Complex<T> fine[side][chunk];
    Complex<double> x[chunk];
  };
  static constexpr int threads = 256, resident = 2, shared_bytes = sizeof(Shared);
  static constexpr int warps = threads / warp_size, share = side / warps;

  VandermondeShape shape;
  Divisor chunks;
  Modes modes;
  Signal signal;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    Shared &shared = *shared_memory<Shared>();
    const auto [row, which] = chunks.divide(block);
    const int lane = lane_index(), warp = warp_index();
    const Index mode = which * chunk + lane;
    if (warp == 0) {
      const auto values = load_values<double, 2>(modes, shape.modes - mode, 0, row, mode);
      store_as(shared.x + lane, Complex<double>{values.at[0][0], values.at[1][0]});
    }
    sync_block();
    const auto x = load_as<Complex<double>>(shared.x + lane);
    // A power past the length may overflow, and would make a NaN of the zero that it multiplies.
    for (int j = warp; j < side; j += warps)
      store_as(&shared.fine[j][lane], j < shape.length ? power<T>(x, j) : Complex<T>{});

    double total[2] = {};
    for (Index origin = 0; origin < shape.length; origin += steps) {
      sync_block();
      read_signal(row, origin);
      sync_block();
      const Index first = origin + warp * share * side;
      if (first < shape.length)
        accumulate(x, first, shared.signal + warp * share * side, total);
    }
    combine_across<Combine::Sum, threads>(total, warp_size, threads);
    if (warp == 0 && mode < shape.modes)
      store(Run<1>{1}, Index(0), row, mode, [&](int k, int) { return total[k]; }, Nothing{});
  }

  SSMC_INLINE void read_signal(Index row, Index origin) const {
    constexpr int width = least<int>(Signal::width, 16 / sizeof(T));
#pragma unroll 1
    for (int i = thread_index() * width; i < steps; i += threads * width) {
      const auto values =
          load_values<T, 1, width>(signal, shape.length - origin - i, 0, row, origin + i);
      store_vector(shared_memory<Shared>()->signal + i, values.at[0]);
    }
  }

  SSMC_INLINE void accumulate(Complex<double> x, Index first, const T *g,
                              double (&total)[2]) const {
    constexpr int piece = 16 / sizeof(T);
    const Shared &shared = *shared_memory<Shared>();
    Complex<T> sums[share] = {};
#pragma unroll 1
    for (int j = 0; j < side; j += piece) {
      Complex<T> fine[piece];
#pragma unroll
      for (int e = 0; e < piece; ++e)
        fine[e] = load_as<Complex<T>>(&shared.fine[j + e][lane_index()]);
#pragma unroll
      for (int i = 0; i < share; ++i) {
        T values[piece];
        load_vector(values, g + i * side + j);
#pragma unroll
        for (int e = 0; e < piece; ++e)
          sums[i] = sums[i] + fine[e] * values[e];
      }
    }
    Complex<T> sum{};
#pragma unroll
    for (int i = 0; i < share; ++i)
      if (first + i * side < shape.length)
        sum = sum.plus_product(sums[i], power<T>(x, double(first + i * side)));
    total[0] += sum.re;
    total[1] += sum.im;
  }
};

template <class T, class Modes, class Signal, class Store>
Status vandermonde_adjoint(const Launch &launch, VandermondeShape shape, const Modes &modes,
                           const Signal &signal, const Store &store) {
  const Index chunks = ceil_div(shape.modes, PowerTile::modes);
  return start(launch, shape.rows * chunks,
               VandermondeAdjoint<T, Modes, Signal, Store>{shape, chunks, modes, signal, store});
}

} // namespace ssmc::cuda
