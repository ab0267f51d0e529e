// Operands and results of the templates that take an ssmc::Sequence.
#pragma once

#include "harness.h"

namespace ssmc::test {

/// [batch][head][row][feature], which lies in memory as [batch][row][head][feature]. With one head
/// or one element of the batch, it is shared by all.
template <class T>
struct Rows : Tensor<T> {
  Rows(Index batch, Index heads, Index rows, Index features)
      : Tensor<T>({batch, rows, heads * features}), heads(heads), features(features) {}

  Index place(Index b, Index h, Index row, Index feature) const {
    const Extents e = this->extents;
    return (b % e.c0 * e.c1 + row) * e.c2 + h % heads * features + feature;
  }
  double get(Index b, Index h, Index row, Index feature) const {
    return to_double(this->data()[place(b, h, row, feature)]);
  }
  void set(Index b, Index h, Index row, Index feature, double x) const {
    this->data()[place(b, h, row, feature)] = from_double<T>(x);
  }

  Sequence<T> out() const {
    const Extents e = this->extents;
    return {this->on_device(), e.c0 > 1 ? e.c1 * e.c2 : 0, heads > 1 ? features : 0, e.c2};
  }
  Sequence<const T> in() const { return {out().data, out().batch, out().head, out().step}; }

  Index heads, features;
};

/// A result, with the values that it should have.
template <class T>
struct Expected : Rows<T> {
  using Rows<T>::Rows;
  Doubles want = Doubles(this->size);
  Doubles eager; ///< If given, the error may also be twice that of these values.

  double &wanted(Index b, Index h, Index row, Index feature) {
    return want[this->place(b, h, row, feature)];
  }
  /// Poisons the result afterwards, for the next run.
  void check(double tolerance) const {
    double error = 0, norm = 0;
    for (size_t i = 0; i < eager.size(); ++i)
      if (std::isfinite(want[i])) {
        error += std::pow(to_double(from_double<T>(eager[i])) - want[i], 2);
        norm += want[i] * want[i];
      }
    expect_close(this->values(), want, std::fmax(tolerance, 2 * std::sqrt(error / norm)));
    std::memset(static_cast<void *>(this->data()), 0xff, this->size * sizeof(T));
  }
};

} // namespace ssmc::test
