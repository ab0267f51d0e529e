// Sums, maxima and minima across the threads of a block, always in the same order.
#pragma once

#include "common/combine.h"
#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

/// Totals into which nothing has been combined yet.
template <Combine How, class T, int Count, int Width>
SSMC_INLINE Values<T, Count, Width> identities() {
  Values<T, Count, Width> totals;
#pragma unroll
  for (int i = 0; i < Count * Width; ++i)
    totals.at[i / Width][i % Width] = identity<How, T>();
  return totals;
}

/// Combines `x` over each group of `lanes` neighbours in a warp, and gives all of them the result.
template <Combine How, class T>
SSMC_INLINE T across_warp(T x, int lanes = warp_size) {
  for (int mask = 1; mask < lanes; mask *= 2)
    x = combine<How>(x, shuffle_xor(x, mask));
  return x;
}

/// Combines each x[n] over the threads whose indices differ only in the bits from `low` up to, but
/// without, `high` (both powers of two), and gives all of them the result. The whole block calls
/// it. Across warps it uses the first N * Threads values of shared memory.
template <Combine How, int Threads, class T, int N>
SSMC_INLINE void combine_across(T (&x)[N], int low, int high) {
  for (int mask = low; mask < least(high, int(warp_size)); mask *= 2) {
#pragma unroll
    for (int n = 0; n < N; ++n)
      x[n] = combine<How>(x[n], shuffle_xor(x[n], mask));
  }
  const int step = most(low, int(warp_size));
  if (step >= high)
    return;
  T *const shared = shared_memory<T>();
  sync_block();
#pragma unroll
  for (int n = 0; n < N; ++n) {
    store_as(shared + n * Threads + thread_index(), x[n]);
    x[n] = identity<How, T>();
  }
  sync_block();
  const int first = thread_index() & ~(high - step);
#pragma unroll 1
  for (int other = first; other < first + high; other += step) {
#pragma unroll
    for (int n = 0; n < N; ++n)
      x[n] = combine<How>(x[n], load_as<T>(shared + n * Threads + other));
  }
}

template <class T>
struct Prefix {
  T before, total;
};

/// Among the threads of the block whose indices are equal modulo `low`, a power of two, joins the
/// `x` of those before this one, and of all. join(earlier, later) is associative, and `none` is its
/// identity. It uses `Threads` values of shared memory.
template <int Threads, class T, class Join>
SSMC_INLINE Prefix<T> join_across(T x, int low, T none, Join join) {
  T before = none;
  for (int mask = low; mask < warp_size; mask *= 2) {
    T earlier = x, later = shuffle_xor(x, mask);
    if (thread_index() & mask) {
      earlier = later;
      later = x;
      before = join(earlier, before);
    }
    x = join(earlier, later);
  }
  const int step = most(low, int(warp_size)), first = thread_index() & (step - 1);
  if (step >= Threads)
    return {before, x};
  sync_block();
  store_as(shared_memory<T>() + thread_index(), x);
  sync_block();
  T total = load_as<T>(shared_memory<T>() + first);
#pragma unroll 1
  for (int other = first + step; other < Threads; other += step) {
    if (other == thread_index())
      before = join(total, before);
    total = join(total, load_as<T>(shared_memory<T>() + other));
  }
  return {before, total};
}

template <Combine How, int Threads, class T>
SSMC_INLINE Prefix<T> scan_across(T x, int low) {
  return join_across<Threads>(x, low, identity<How, T>(),
                              [](T a, T b) { return combine<How>(a, b); });
}

} // namespace ssmc::cuda
