// A few consecutive values in registers, which move to and from memory 16 bytes at a time.
#pragma once

#include "support/cuda/hardware.h"

namespace ssmc::cuda {

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  T at[N];
};

template <int N, class T>
SSMC_INLINE bool is_aligned(const T *p) {
  return reinterpret_cast<uintptr_t>(p) % alignof(Vector<T, N>) == 0;
}

/// `p` is aligned as Vector<T, N> is.
template <class T, int N>
SSMC_INLINE void load_vector(T (&x)[N], const T *p) {
  const auto vector = load_as<Vector<T, N>>(p);
#pragma unroll
  for (int i = 0; i < N; ++i)
    x[i] = vector.at[i];
}

template <class T, int N>
SSMC_INLINE void store_vector(T *p, const T (&x)[N]) {
  Vector<T, N> vector;
#pragma unroll
  for (int i = 0; i < N; ++i)
    vector.at[i] = x[i];
  store_as(p, vector);
}

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  __host__ __device__ constexpr Complex conjugate() const { return {re, -im}; }
  __host__ __device__ constexpr Complex operator+(Complex z) const {
    return {re + z.re, im + z.im};
  }
  __host__ __device__ constexpr Complex operator-(Complex z) const {
    return {re - z.re, im - z.im};
  }
  __host__ __device__ constexpr Complex operator*(T x) const { return {re * x, im * x}; }
  __host__ __device__ constexpr Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  /// This plus a b, grouped so that it is four fused multiply-adds.
  __host__ __device__ constexpr Complex plus_product(Complex a, Complex b) const {
    return {re + a.re * b.re - a.im * b.im, im + a.re * b.im + a.im * b.re};
  }
};

} // namespace ssmc::cuda
