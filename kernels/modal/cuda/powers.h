// What both Vandermonde kernels share. They write l = 64 i + j, so that exp(x l) is a product of
// two powers and the sum is a small matrix product: 128 exponentials a mode serve 4,096 steps.
#pragma once

#include "support/cuda/grid.h"
#include "support/cuda/stage.h"

namespace ssmc::cuda {

struct PowerTile {
  static constexpr int side = 64, steps = side * side, modes = 32;
};

/// exp(x l). Some GPUs are slow in double, so for float only x l is computed in double: the phase
/// reaches thousands of turns, and whole turns must be removed before it is rounded.
template <class T>
SSMC_INLINE Complex<T> power(Complex<double> x, double l) {
  constexpr double inverse_pi = 0.31830988618379067154;
  const double growth = x.re * l, half_turns = x.im * inverse_pi * l;
  Complex<T> direction;
  if constexpr (std::is_same_v<T, double>) {
    sincospi(half_turns, &direction.im, &direction.re);
    return direction * exp(growth);
  } else {
    sincospif(float(half_turns - 2 * round(half_turns / 2)), &direction.im, &direction.re);
    const auto rounded = float(growth);
    const float size = exp(rounded), lost = float(growth - rounded);
    return direction * (abs(rounded) < 88 ? size + size * lost : size);
  }
}

} // namespace ssmc::cuda
