// The gradients of one span as matrix products, where a head has one decay. That takes about half
// the operations of matrix_adjoint.h, and no sums across lanes.
//
// After r steps the state is a[r] S + sum over s of w[r, s] k[s] u[s]^T, where a and w are running
// products of the decays. The span reads such states: q with the cotangent z = dy after each step,
// and erase with z = -dv before it. With x for either, and G the cotangent of the last state,
//   dv = w[last] k G + (w * x k^T)^T z,      dx = a z S^T + (w * z u^T) k,
//   dk = w[last] u G^T + (w * z u^T)^T x,    G' = a[last] G + (a x)^T z.
// The decays get their gradient back through the running products, so nothing is divided by one.
#pragma once

#include "product/cpu/tile.h"
#include "scan/cpu/matrix_adjoint.h"

namespace ssmc::cpu::matrix {

template <bool Erases, class T>
class ProductAdjoint : public Adjoint<Decay::Head, Erases, T> {
  using Base = Adjoint<Decay::Head, Erases, T>;
  using V = Vector<T>;

public:
  static constexpr int width = Base::width;

  ProductAdjoint(MatrixScanShape shape, Index strips, Allocator &memory)
      : Base(shape, strips, memory),
        transposed(memory.take<T>(max(width, span) * max(this->rows, span))),
        scaled(memory.take<T>(span * this->rows)),
        negated(memory.take<T>(Erases * strips * span * width)) {}

  void differentiate(Range steps) const {
    const bool fits = steps.size() == span && this->rows % width == 0 &&
                      min(this->keys, this->item.columns.size()) >= narrowest;
    if (!fits || !multiply_out(steps.begin))
      Base::differentiate(steps);
  }

private:
  /// For a smaller state, the products between steps cost more than this form saves.
  static constexpr int narrowest = 32;
  static constexpr int readers = 1 + Erases, square = span * span;

  /// q or erase, with its cotangent and its gradient.
  struct Reader {
    const T *x, *z;
    T *dx;
    int lead; ///< At step t, it reads the state after t + lead steps.
  };

  /// a and w, or their cotangents.
  struct Weights {
    alignas(64) T w[(span + 1) * span];
    T a[span + 1];
  };

  /// Gives up, with `cotangent` unchanged, if anything is not finite. A product with a weight of
  /// zero would carry that to steps which it must not reach.
  [[gnu::noinline]] bool multiply_out(Index first) const {
    const Index rows = this->rows, strips = this->strips();
    const T *const k = this->k + first * rows, *const decay = this->decay + first;
    const T *const start = this->starts + first / span * this->state_size;
    T *const dk = this->row_sum(Dk);
    const Reader both[] = {
        {this->q + first * rows, this->dy, this->row_sum(Dq), 1},
        {this->erase + Erases * first * rows, negated, this->row_sum(Derase), 0}};
    const Weights weights = weigh(decay);
    const T *const last = weights.w + square;

    alignas(64) T by_keys[readers][square], by_values[readers][square], masked[readers][square];
    transpose_padded(k, rows, transposed, span, span, rows);
    for (int i = 0; i < readers; ++i) {
      multiply_steps(both[i].x, rows, by_keys[i], false);
      mask(by_keys[i], weights.w + both[i].lead * span, masked[i]);
    }
    scale_rows(k, last, scaled);
    for (Index strip = 0; strip < strips; ++strip) {
      const Index at = strip * span * width, state = strip * rows * width;
      const T *const u = this->v + (strip * this->capacity + first) * width;
      T *const dv = this->dv + at;
      multiply(scaled, rows, 1, this->cotangent + state, dv, {span, width, rows}, false);
      multiply(masked[0], 1, span, this->dy + at, dv, {span, width, span}, true);
      if constexpr (Erases)
        substitute(masked[1], dv, negated + at);
      transpose_padded(u, width, transposed, span, span, width);
      for (int i = 0; i < readers; ++i)
        multiply_steps(both[i].z + at, width, by_values[i], strip > 0);
      transpose_padded(start + state, width, transposed, rows, rows, width);
      for (int i = 0; i < readers; ++i)
        multiply(both[i].z + at, width, 1, transposed, both[i].dx, {span, rows, width}, strip > 0);
      transpose_padded(this->cotangent + state, width, transposed, rows, rows, width);
      multiply(u, width, 1, transposed, dk, {span, rows, width}, strip > 0);
    }

    Weights slopes{};
    slopes.a[span] = dot(this->cotangent, start, strips * rows * width);
    add_dots(k, dk, slopes.w + square);
    scale_rows(dk, last, dk);
    for (int i = 0; i < readers; ++i) {
      const Reader &reader = both[i];
      add_dots(reader.x, reader.dx, slopes.a + reader.lead);
      scale_rows(reader.dx, weights.a + reader.lead, reader.dx);
      SSMC_EACH (at, FixedRun<square>{})
        slopes.w[reader.lead * span + at] += by_keys[i][at] * by_values[i][at];
      mask(by_values[i], weights.w + reader.lead * span, masked[i]);
      multiply(masked[i], span, 1, k, reader.dx, {span, rows, span}, true);
      multiply(masked[i], 1, span, reader.x, dk, {span, rows, span}, true);
    }
    // Every operand reaches the decays' gradient.
    if (!__builtin_isfinite(find_ddecay(decay, weights, slopes)))
      return false;

    for (Index at = 0; at < strips * rows * width; at += lanes<T>)
      store(this->cotangent + at, weights.a[span] * load(this->cotangent + at));
    for (int i = 0; i < readers; ++i) {
      scale_rows(both[i].x, weights.a + both[i].lead, scaled);
      for (Index strip = 0; strip < strips; ++strip)
        multiply(scaled, 1, rows, both[i].z + strip * span * width,
                 this->cotangent + strip * rows * width, {rows, width, span}, true);
    }
    return true;
  }

  static Weights weigh(const T *decay) {
    Weights made{{}, {1}};
    for (int t = 0; t < span; ++t) {
      made.a[t + 1] = decay[t] * made.a[t];
      SSMC_EACH (s, FixedRun<span>{})
        made.w[(t + 1) * span + s] = s == t ? T(1) : decay[t] * made.w[t * span + s];
    }
    return made;
  }

  /// The adjoint of `weigh`. It returns the sum of what it writes.
  T find_ddecay(const T *decay, const Weights &weights, Weights &slopes) const {
    T total = 0;
    for (int t = span - 1; t >= 0; --t) {
      T *const row = slopes.w + t * span;
      const T slope =
          fma(slopes.a[t + 1], weights.a[t], dot(row + span, weights.w + t * span, span));
      total += this->row_sum(Ddecay)[t * this->pitch] = slope;
      slopes.a[t] += decay[t] * slopes.a[t + 1];
      SSMC_EACH (s, FixedRun<span>{})
        row[s] += decay[t] * row[span + s];
    }
    return total;
  }

  /// Adds to one strip of dv what flows back through erase, which is itself a multiple of dv.
  static void substitute(const T *masked, T *dv, T *z) {
    for (int t = span - 1; t >= 0; --t)
      for (int at = 0; at < width; at += lanes<T>) {
        const V taken = -load(dv + t * width + at);
        store(z + t * width + at, taken);
        for (int s = 0; s < t; ++s)
          store(dv + s * width + at, fma(masked[t * span + s], taken, load(dv + s * width + at)));
      }
  }

  static SSMC_INLINE void mask(const T *scores, const T *weights, T *to) {
    for (int at = 0; at < square; at += lanes<T>)
      store(to + at, load(scores + at) * load(weights + at));
  }

  static SSMC_INLINE V lane_sums(const T *a, const T *b, Index count) {
    V sum{};
    for (Index at = 0; at < count; at += lanes<T>)
      sum = fma(load(a + at), load(b + at), sum);
    return sum;
  }

  static T dot(const T *a, const T *b, Index count) {
    V sum = lane_sums(a, b, count);
    for (int left = lanes<T>; left > 1; left /= 2)
      sum = add_pairs(sum, sum, indices<lanes<T>>());
    return sum[0];
  }

  /// This and `scale_rows` take [span][rows], and one number for each step.
  [[gnu::noinline]] void add_dots(const T *a, const T *b, T *to) const {
    V sums[span];
    for (int t = 0; t < span; ++t)
      sums[t] = lane_sums(a + t * this->rows, b + t * this->rows, this->rows);
    for (int t = 0; t < span; t += lanes<T>)
      store(to + t, load(to + t) + take_sums<T>(sums + t));
  }

  [[gnu::noinline]] void scale_rows(const T *from, const T *factors, T *to) const {
    for (Index t = 0, rows = this->rows; t < span; ++t)
      for (Index at = t * rows; at < (t + 1) * rows; at += lanes<T>)
        store(to + at, factors[t] * load(from + at));
  }

  /// c (+)= x y, of the sizes {rows, columns, depth}. `y` and `c` are dense.
  [[gnu::noinline]] void multiply(const T *x, Index x_row, Index x_depth, const T *y, T *c,
                                  Extents sizes, bool add) const {
    for (Index j = 0; j < sizes.c1; j += tile_columns<T>)
      for (Index i = 0; i < sizes.c0; i += small_rows)
        multiply_tile<small_rows>(x + i * x_row, x_row, x_depth, y + j, sizes.c2,
                                  c + i * sizes.c1 + j, sizes.c1, add, &this->ahead->queue,
                                  sizes.c1);
  }

  /// c (+)= x `transposed`, which has a number for each pair of steps.
  [[gnu::noinline]] void multiply_steps(const T *x, Index depth, T *c, bool add) const {
    for (Index j = 0; j < span; j += tile_columns<T>)
      for (Index i = 0; i < span; i += small_rows)
        multiply_tile<small_rows, (span > lanes<T>)>(x + i * depth, depth, 1, transposed + j, depth,
                                                     c + i * span + j, span, add, nullptr, span);
  }

  T *transposed, *scaled;
  T *negated; ///< -dv
};

} // namespace ssmc::cpu::matrix
