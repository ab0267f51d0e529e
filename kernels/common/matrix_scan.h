// What matrix_scan and matrix_scan_backward share on both targets. From S = initial, a step does
//   S' = D * S + k (v - erase^T S)^T,   y = q^T S'.
// X is the type of the features, which may be a half type, and T is float or double. D is T,
// or with Decay::Rates, whose decays are step sizes, it may be X.
//
//   template <Decay Mode, bool Erases, class X, class T, class E, class D>
//   Status matrix_scan(const Launch &, MatrixScanShape,
//       Sequence<const X> q, Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
//       Sequence<const E> extra, Sequence<const T> initial,
//       Sequence<X> y, Sequence<T> last, Sequence<T> checkpoints);
//
//   template <Decay Mode, bool Erases, class X, class T, class E, class D>
//   Status matrix_scan_backward(const Launch &, MatrixScanShape,
//       Sequence<const X> q, Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
//       Sequence<const E> extra, Sequence<const T> checkpoints,
//       Sequence<const X> dy, Sequence<const T> dlast,
//       Sequence<X> dq, Sequence<X> dk, Sequence<X> dv, Sequence<D> ddecay,
//       Sequence<E> dextra, Sequence<T> dinitial);
//
// With `Erases`, `extra` is erase, which is like k, and E is X. With Decay::Rates, it is the rates,
// which are like a state with a batch stride of zero, and E is T; `dextra` is then summed over the
// batch. Otherwise `extra` and `dextra` are stand-ins that are never touched, and E is X.
//
// A state has `keys` rows of `values` features, which lie `step` apart. `checkpoints` stacks the
// state before each chunk along `step`, so that the first is `initial`. With a `chunk` of zero,
// which only forward takes, it is a stand-in too.
//
// Features are contiguous. Any other stride of an argument that is read may be zero, as for keys
// that all heads share; the gradient of such an argument is still written for each head.
//
// Where D is exactly zero, D * S is zero even if S is not finite, and so is the
// cotangent that flows back through it. If that row's erase is zero too, the same holds for its
// part of erase^T S.
#pragma once

#include "common/problems.h"

namespace ssmc {

SSMC_ANYWHERE Index count_chunks(MatrixScanShape shape) {
  return (shape.length + shape.chunk - 1) / shape.chunk;
}

/// The features of `decay`.
SSMC_ANYWHERE Index count_decays(Decay mode, MatrixScanShape shape) {
  return mode == Decay::Head ? 1 : mode == Decay::Key ? shape.keys : shape.values;
}

} // namespace ssmc
