// matmul: c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n], plus a bias if there is
// one. The sum is rounded once, after the bias, which is first rounded to c's type.
//
// Layout     Each matrix has a unit stride along its rows or its columns. The bias is a matrix that
//            changes along only one of m and n.
// Ownership  Up to cuBLASLt (library_matmul.h), which adds a bias along c's contiguous axis in its
//            epilogue. Any other bias is first written to c. A launch with a condition, or one for
//            which cuBLASLt has no algorithm, uses plain_matmul.h instead.
// Cost       2 k operations an element of c.
#pragma once

#include "product/cuda/library_matmul.h"
#include "product/cuda/plain_matmul.h"

namespace ssmc::cuda {

/// c = a b, or c += a b with `keep`. It uses the unused rest of `workspace`.
template <class T, bool Tf32, class In, class Out>
Status multiply(const Launch &launch, const Workspace &workspace, GemmShape shape,
                Matrix<const In> a, Matrix<const In> b, Matrix<Out> c, bool keep) {
  if (!launch.condition)
    if (const Status status =
            blas::multiply<T, Tf32>(launch, workspace, shape, a, b, c, keep, std::nullopt);
        status != blas::no_algorithm)
      return status;
  return plain_matmul<T>(launch, shape, a, b, c, keep);
}

template <class T, bool Tf32, class In, class Out>
Status matmul(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
              Matrix<Out> c) {
  return multiply<T, Tf32>(launch, Workspace(launch), shape, a, b, c, false);
}

template <class T, bool Tf32, class In, class Out, class Bias>
Status matmul(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
              Matrix<Out> c, Matrix<const Bias> bias) {
  using Spread = blas::CopyLines<Bias, Out>;
  const blas::Stored stored(c, shape.batch, shape.m, shape.n);
  const Index step = stored.transposed ? bias.column : bias.row;
  const Index line = stored.transposed ? bias.row : bias.column;
  Workspace workspace(launch);
  if (!launch.condition && (line == 0 || stored.columns == 1)) {
    // Measuring cannot see the pointer, so it allows for the copy.
    Out *const copy = workspace.take<Out>(stored.rows);
    const bool usable = !launch.measure && std::is_same_v<Bias, Out> && step == 1 &&
                        reinterpret_cast<uintptr_t>(bias.data) % 16 == 0;
    if (!usable)
      SSMC_TRY(map(launch, {1, 1, stored.rows}, Spread{bias.data, 0, 0, step, copy, 0, 0}));
    const void *const vector = usable ? static_cast<const void *>(bias.data) : copy;
    if (const Status status =
            blas::multiply<T, Tf32>(launch, workspace, shape, a, b, c, false, vector);
        status != blas::no_algorithm)
      return status;
  }
  SSMC_TRY(map(launch, {shape.batch, stored.columns, stored.rows},
               Spread{bias.data, 0, line, step, c.data, c.batch, stored.leading}));
  return multiply<T, Tf32>(launch, workspace, shape, a, b, c, true);
}

} // namespace ssmc::cuda
