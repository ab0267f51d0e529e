// Sums, maxima and minima across the threads of a block, always in the same order.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

template <Combine How, class T>
SSMC_INLINE T identity() {
  if constexpr (How == Combine::Sum)
    return 0;
  else if constexpr (How == Combine::Product)
    return 1;
  else if constexpr (std::is_integral_v<T>)
    return How == Combine::Max ? INT64_MIN : INT64_MAX;
  else
    return How == Combine::Max ? -T(INFINITY) : T(INFINITY);
}

template <Combine How, class T>
SSMC_INLINE T combine(T a, T b) {
  if constexpr (How == Combine::Sum)
    return a + b;
  else if constexpr (How == Combine::Product && std::is_integral_v<T>)
    return T(uint64_t(a) * uint64_t(b)); // Integers wrap.
  else if constexpr (How == Combine::Product)
    return a * b;
  else
    return How == Combine::Max ? maximum(a, b) : minimum(a, b);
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

/// Among the threads of the block whose indices are equal modulo `low`, a power of two, combines
/// the `x` of those before this one, and of all. It uses `Threads` values of shared memory.
template <Combine How, int Threads, class T>
SSMC_INLINE Prefix<T> scan_across(T x, int low) {
  T before = identity<How, T>();
  for (int mask = low; mask < warp_size; mask *= 2) {
    const T other = shuffle_xor(x, mask);
    before = thread_index() & mask ? combine<How>(other, before) : before;
    x = combine<How>(x, other);
  }
  const int step = most(low, int(warp_size)), first = thread_index() & (step - 1);
  if (step >= Threads)
    return {before, x};
  sync_block();
  store_as(shared_memory<T>() + thread_index(), x);
  sync_block();
  T total = load_as<T>(shared_memory<T>() + first);
  for (int other = first + step; other < Threads; other += step) {
    before = other == thread_index() ? combine<How>(total, before) : before;
    total = combine<How>(total, load_as<T>(shared_memory<T>() + other));
  }
  return {before, total};
}

} // namespace ssmc::cuda
