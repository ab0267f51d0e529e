// gemm: store(batch, m, n) takes, for each group, the sum over outer and k of
//   a[batch, outer, m, k] * b[batch, outer, group, k, n].
//
// Layout     cuBLASLt writes the products into the workspace, along the stage's inner coordinate.
// Ownership  The library batches over `batch` or `outer`, whichever is longer, and the host loops
//            over the rest. A last launch adds the parts and runs the stage.
// Cost       2 k outer operations an element, and a trip through the workspace for each part.
#pragma once

#include "product/cuda/matmul.h"
#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

template <class T, int Groups, bool Tf32, class In, class Store>
Status gemm(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
            const Store &store) {
  constexpr bool along_n = Store::inner == 2;
  const Index outputs = shape.batch * shape.m * shape.n;
  const Index fit = launch.budget / (outputs * Groups * Index(sizeof(T)));
  const Index count = shape.outer > shape.batch ? clamp<Index>(fit, 1, shape.outer) : 1;
  const bool over_outer = count > 1;

  Workspace workspace(launch);
  const Parts<T, Groups, Store::width> parts(
      workspace, count, {shape.batch, along_n ? shape.m : shape.n, along_n ? shape.n : shape.m});

  const auto slice = [&](Matrix<const In> x, Index batch, Index outer, Index group) {
    x.data += batch * x.batch + outer * x.outer + group * x.group;
    x.batch = over_outer ? x.outer : x.batch;
    return x;
  };
  for (Index outer = 0; outer < shape.outer; outer += count)
    for (Index batch = 0; batch < (over_outer ? shape.batch : 1); ++batch)
      for (int group = 0; group < Groups; ++group) {
        const Matrix<T> c{parts.data + parts.offset(0, group, batch, 0),
                          over_outer ? parts.offset(1, 0, 0, 0) : parts.offset(0, 0, 1, 0),
                          0,
                          0,
                          along_n ? parts.pitch : 1,
                          along_n ? 1 : parts.pitch};
        GemmShape product = shape;
        product.batch = over_outer ? least(count, shape.outer - outer) : shape.batch;
        SSMC_TRY(multiply<T, Tf32>(launch, workspace, product, slice(a, batch, outer, 0),
                                   slice(b, batch, outer, group), c, outer > 0));
      }
  return add_parts(launch, parts, store);
}

} // namespace ssmc::cuda
