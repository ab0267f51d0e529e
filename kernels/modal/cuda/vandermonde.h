// vandermonde: store(0, row, l) takes Re sum over n of v[row, n] exp(x[row, n] l).
//
// Layout     For 32 modes at a time, shared memory holds coarse[n][i] = v exp(64 i x) and
//            fine[n][j] = exp(j x) (powers.h), real and imaginary parts in separate planes.
// Ownership  A block has 4,096 steps of one row, and a thread 4 values of i by 4 of j.
// Cost       Only the result reaches memory. For each mode and step, 2 fused multiply-adds and
//            1 / 32 of a complex exponential.
#pragma once

#include "modal/cuda/powers.h"

namespace ssmc::cuda {

template <class T, class Modes, class Store>
struct Vandermonde {
  static constexpr int side = PowerTile::side, chunk = PowerTile::modes, share = 4;

  struct alignas(16) Plane {
    T re[chunk][side], im[chunk][side];
  };
  struct Shared {
    Plane coarse, fine;
    Complex<double> v[chunk], x[chunk];
  };
  static constexpr int threads = 256, resident = 2, shared_bytes = sizeof(Shared);

  VandermondeShape shape;
  Divisor segments;
  Modes modes;
  Store store;

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, segment] = segments.divide(block);
    const Index origin = segment * PowerTile::steps;
    const int i = thread_index() / (side / share) * share;
    const int j = thread_index() % (side / share) * share;
    const Index first = origin + i * side + j;
    Values<T, 1, share> sums[share] = {};
    for (Index mode = 0; mode < shape.modes; mode += chunk) {
      const int count = int(least<Index>(shape.modes - mode, chunk));
      tabulate(row, origin, mode, count);
      if (first < shape.length)
        accumulate(i, j, count, sums);
    }
#pragma unroll
    for (int a = 0; a < share; ++a) {
      const Index l = first + a * side;
      if (l < shape.length)
        store(clipped<share>(shape.length - l), Index(0), row, l, sums[a].in(), Nothing{});
    }
  }

  SSMC_INLINE void tabulate(Index row, Index origin, Index first_mode, int count) const {
    Shared &shared = *shared_memory<Shared>();
    if (thread_index() < count) {
      const auto mode = load_values<double, 4>(modes, 1, 0, row, first_mode + thread_index());
      store_as(shared.v + thread_index(), Complex<double>{mode.at[0][0], mode.at[1][0]});
      store_as(shared.x + thread_index(), Complex<double>{mode.at[2][0], mode.at[3][0]});
    }
    sync_block();
    const int index = thread_index() % side;
    const bool coarse = thread_index() / side % 2 == 0;
    const Index l = coarse ? origin + index * side : index;
    Plane &plane = coarse ? shared.coarse : shared.fine;
    for (int n = thread_index() / (2 * side); n < count && l < shape.length;
         n += threads / (2 * side)) {
      Complex<T> z = power<T>(load_as<Complex<double>>(shared.x + n), double(l));
      if (coarse) {
        const auto v = load_as<Complex<double>>(shared.v + n);
        z = z * Complex<T>{T(v.re), T(v.im)};
      }
      store_as(&plane.re[n][index], z.re);
      store_as(&plane.im[n][index], z.im);
    }
    sync_block();
  }

  /// Powers past the length were never written, and reach only sums that are never stored.
  static SSMC_INLINE void accumulate(int i, int j, int count, Values<T, 1, share> (&sums)[share]) {
    const Shared &shared = *shared_memory<Shared>();
#pragma unroll 2
    for (int n = 0; n < count; ++n) {
      T coarse_re[share], coarse_im[share], fine_re[share], fine_im[share];
      load_vector(coarse_re, &shared.coarse.re[n][i]);
      load_vector(coarse_im, &shared.coarse.im[n][i]);
      load_vector(fine_re, &shared.fine.re[n][j]);
      load_vector(fine_im, &shared.fine.im[n][j]);
#pragma unroll
      for (int e = 0; e < share * share; ++e) {
        const int a = e / share, b = e % share;
        T &sum = sums[a].at[0][b];
        sum = sum + coarse_re[a] * fine_re[b] - coarse_im[a] * fine_im[b];
      }
    }
  }
};

template <class T, class Modes, class Store>
Status vandermonde(const Launch &launch, VandermondeShape shape, const Modes &modes,
                   const Store &store) {
  const Index segments = ceil_div(shape.length, PowerTile::steps);
  return start(launch, shape.rows * segments,
               Vandermonde<T, Modes, Store>{shape, segments, modes, store});
}

} // namespace ssmc::cuda
