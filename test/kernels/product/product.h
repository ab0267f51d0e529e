// The operands and the direct sums of a matrix product, for any template that takes a GemmShape.
#pragma once

#include "../harness.h"

namespace ssmc::test {

/// The bits of a product's layout.
enum Layout {
  TransposedA = 1,
  TransposedB = 2,
  OddBatches = 4, ///< b is shared by the batch, while a's batches go backwards.
  OddLines = 8,   ///< a repeats one line, while b's lines go backwards.
};

template <class In>
struct Product {
  GemmShape s;
  int groups;
  Tensor<In> left, right;
  Matrix<const In> a, b;

  Product(GemmShape s, int groups, int layout)
      : s(s), groups(groups), left({s.outer * s.batch, s.m, s.k}, layout & TransposedA ? 1 : 2),
        right({s.outer * s.batch, s.k, s.n}, layout & TransposedB ? 1 : 2, groups), a(matrix(left)),
        b(matrix(right)) {
    left.randomise();
    right.randomise();
    if (layout & OddBatches) {
      b.batch = 0;
      reverse(a.data, a.batch, s.batch);
    }
    if (layout & OddLines) {
      (layout & TransposedA ? a.column : a.row) = 0;
      if (layout & TransposedB)
        reverse(b.data, b.column, s.n);
      else
        reverse(b.data, b.row, s.k);
    }
  }

  /// In the order (group, batch, m, n).
  Doubles direct() const {
    Doubles sums;
    for (int g = 0; g < groups; ++g)
      for (Index batch = 0; batch < s.batch; ++batch)
        for (Index m = 0; m < s.m; ++m)
          for (Index n = 0; n < s.n; ++n) {
            double sum = 0;
            for (Index o = 0; o < s.outer; ++o)
              for (Index k = 0; k < s.k; ++k)
                sum += element(left, a, batch, o, 0, m, k) * element(right, b, batch, o, g, k, n);
            sums.push_back(sum);
          }
    return sums;
  }

private:
  Matrix<const In> matrix(const View<In> &x) const {
    return {x.data, x.s0, s.batch * x.s0, x.plane, x.s1, x.s2};
  }

  static void reverse(const In *&data, Index &stride, Index extent) {
    data += (extent - 1) * stride;
    stride = -stride;
  }

  static double element(const Tensor<In> &tensor, const Matrix<const In> &x, Index batch,
                        Index outer, Index group, Index row, Index column) {
    const In *const data = tensor.data() + (x.data - tensor.on_device());
    return to_double(data[batch * x.batch + outer * x.outer + group * x.group + row * x.row +
                          column * x.column]);
  }
};

} // namespace ssmc::test
