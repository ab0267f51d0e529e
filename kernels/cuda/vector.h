// A few consecutive values in registers, which move to and from memory 16 bytes at a time.
#pragma once

#include "cuda/hardware.h"

namespace ssmc::cuda {

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  T at[N];
};

template <int N, class T>
SSMC_INLINE bool is_aligned(const T *p) {
  return reinterpret_cast<uintptr_t>(p) % alignof(Vector<T, N>) == 0;
}

template <int N, class T>
SSMC_INLINE Vector<T, N> load_vector(const T *p) {
  return load_as<Vector<T, N>>(p);
}

} // namespace ssmc::cuda
