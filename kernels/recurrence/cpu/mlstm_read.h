// ssm.mlstm_read: y = carried * (a state) + (weights * (a b^T)) c for each chunk. In forward, a, b
// and c are the queries, keys and values, and `carried` is the state's weight at each step. The
// phases then run over each step's row of y, as those of reduce_rows do.
//
// Layout:    a chunk's operands are packed, b transposed. `extra` is one more feature of a and b.
// Ownership: a thread has a contiguous range of chunks.
// Cost:      the operands' and the stages' bytes. For each step, depth * width multiply-adds, and
//            depth + width and one exponential for each of about (chunk + 32) / 2 others.
#pragma once

#include "recurrence/cpu/mlstm.h"
#include "reduction/cpu/reduce_rows.h"

namespace ssmc::cpu {
namespace mlstm {

/// Combines `count` values. Unlike rows::fold, it overwrites the memory after them only up to the
/// next whole vector, since the next row may start there.
template <Combine How, class T>
SSMC_INLINE T fold(T *values, Index count) {
  for (Index i = count; i % lanes<T> != 0; ++i)
    values[i] = identity<How, T>();
  Vector<T> all = load(values);
  for (Index i = lanes<T>; i < count; i += lanes<T>)
    all = combine<How>(all, load(values + i));
  return fold_lanes<How, T>(all);
}

/// The `in` of a phase: an element of the row, and then the row's sums and totals so far.
template <class T, int Count>
struct RowValues {
  const T *row;
  T known[Count];
  SSMC_INLINE T operator()(int k, int v) const { return k == 0 ? row[v] : known[k - 1]; }
};

/// One thread's buffers and its work on a chunk. Each step has room for `Known` totals.
template <class T, bool Keys, bool Reverse, int Known>
class Reader {
public:
  Reader(MlstmShape shape, Allocator &memory)
      : shape(shape), gates(shape, memory), a(memory.take<T>(shape.chunk * deep)),
        b_transposed(memory.take<T>(deep * shape.chunk)),
        staging(memory.take<T>(max(shape.chunk, wide + 1) * deep)),
        c(memory.take<T>(shape.chunk * wide)), state(memory.take<T>(deep * wide)),
        y(memory.take<T>(shape.chunk * wide)), scores(memory.take<T>(block * shape.chunk)),
        given(memory.take<T>(Known * max(wide, deep))), known(memory.take<T>(shape.chunk * Known)),
        own(memory.take<T>(Keys * shape.chunk * wide)),
        c_transposed(memory.take<T>(Keys * wide * shape.chunk)),
        other_scores(memory.take<T>(Keys * block * shape.chunk)),
        terms(memory.take<double>(Keys * shape.chunk)) {}

  template <class Stage>
  int load_gates(const Stage &stage, Index row, Index chunk) {
    return gates.load(stage, shape, row, chunk);
  }

  [[gnu::noinline]] void multiply(Index row, Index chunk, int steps,
                                  const Sequence<const T> (&x)[5]) {
    const auto start = [&](int which, Index step) {
      return address(x[which], row / shape.heads, row % shape.heads, step);
    };
    const Index first = chunk * shape.chunk, height = (Keys ? shape.depth : shape.width) + 1;
    copy_rows(start(0, first), x[0].step, a, deep, steps, shape.depth);
    copy_rows(start(1, first), x[1].step, staging, deep, steps, shape.depth);
    copy_rows(start(2, first), x[2].step, c, wide, steps, shape.width);
    for (int s = 0; Keys && s < steps; ++s) {
      a[s * deep + shape.depth] = Reverse ? 1 : T(gates.extra(s));
      staging[s * deep + shape.depth] = Reverse ? T(gates.extra(s)) : 1;
    }
    transpose_padded<T>(staging, deep, b_transposed, shape.chunk, steps, depth);
    const T *held = start(4, (chunk + Reverse) * height);
    if constexpr (Keys) {
      copy_rows(held, x[4].step, state, wide, height, shape.width);
      copy_rows(start(3, first), x[3].step, own, wide, steps, shape.width);
      transpose_padded<T>(c, wide, c_transposed, shape.chunk, steps, shape.width);
    } else {
      copy_rows(held, x[4].step, staging, deep, height, shape.depth);
      transpose_padded<T>(staging, deep, state, wide, shape.width, shape.depth);
    }
    for (int top = 0; top < steps; top += block)
      multiply_block(top, int(min(block, steps - top)), steps);
  }

  template <int Before, class Phase>
  [[gnu::noinline]] void run_phase(const Phase &phase, Index row, Index first, int steps) {
    const Phase stage = phase;
    for (int t = 0; t < steps; ++t) {
      stage(Run{int(shape.width)}, row, first + t, 0, values_of(t), Give<T>{given, wide});
      if constexpr (Phase::outputs > 0)
        for (int k = 0; k < Phase::outputs; ++k)
          known[t * Known + Before + k] = fold<Phase::combine>(given + k * wide, shape.width);
    }
  }

  template <class Finish>
  void run_finish(const Finish &finish, Index row, Index first, int steps) const {
    for (int t = 0; t < steps; ++t)
      finish(FixedRun<1>{}, row, first + t, 0, values_of(t), Nothing{});
  }

private:
  static constexpr int block = 32;

  SSMC_INLINE RowValues<T, Known> values_of(int t) const {
    RowValues<T, Known> values{y + t * wide, {}};
    __builtin_memcpy(values.known, known + t * Known, sizeof values.known);
    return values;
  }

  /// Computes y for `count` steps from `top`, from the state and the chunk's steps that reach them.
  void multiply_block(int top, int count, int steps) {
    const int first = Reverse ? top : 0, sources = Reverse ? steps - top : top + count;
    weigh(top, count, first, sources);
    multiply_small(scores, shape.chunk, 1, c + first * wide, wide, y + top * wide, wide,
                   {count, shape.width, sources}, true);
    // A masked score is zero, which gives NaN if its row of c is not finite. If any step has such a
    // NaN, then so has the step with the most masked scores. The block is then redone without them.
    const T *result = y + (Reverse ? top + count - 1 : top) * wide;
    SSMC_EACH (e, Run{int(shape.width)})
      given[e] = result[e];
    if (__builtin_isnan(fold<Combine::Sum>(given, shape.width)))
      multiply_by_steps(top, count, first, sources);
  }

  [[gnu::noinline, gnu::cold]] void multiply_by_steps(int top, int count, int first, int sources) {
    weigh(top, count, first, sources);
    for (int t = top; t < top + count; ++t)
      for (int s = Reverse ? t : 0; s < (Reverse ? first + sources : t + 1); ++s) {
        const T score = scores[(t - top) * shape.chunk + s - first];
        SSMC_EACH (e, Run{int(shape.width)})
          y[t * wide + e] += score * c[s * wide + e];
      }
  }

  /// Computes the weighted and masked scores, the state's contribution to y, and each step's sums.
  [[gnu::noinline]] void weigh(int top, int count, int first, int sources) {
    const T *left = a + top * deep;
    multiply_small(left, deep, 1, state, wide, y + top * wide, wide, {count, shape.width, depth},
                   false);
    multiply_small(left, deep, 1, b_transposed + first, shape.chunk, scores, shape.chunk,
                   {count, sources, depth}, false);
    if constexpr (Keys)
      multiply_small(own + top * wide, wide, 1, c_transposed + first, shape.chunk, other_scores,
                     shape.chunk, {count, sources, shape.width}, false);
    T carried[block];
    SSMC_EACH (i, Run{count})
      carried[i] = weight<T>(gates.before + gates.to(top + i));
    for (int i = 0; i < count; ++i) {
      const int t = top + i;
      const double to = gates.to(t);
      T *score = scores + i * shape.chunk;
      SSMC_EACH (s, Run{sources}) {
        const T weighted = score[s] * weight<T>(gates.from(first + s) + to);
        score[s] = (Reverse ? first + s >= t : first + s <= t) ? weighted : 0;
      }
      SSMC_EACH (e, Run{int(wide)})
        y[t * wide + e] *= carried[i];
      if constexpr (Keys) {
        SSMC_EACH (e, Run{int(shape.width)})
          given[e] = y[t * wide + e] * own[t * wide + e];
        known[t * Known] = fold<Combine::Sum>(given, shape.width);
        // Both directions add exactly the same terms in double, so their sums cancel exactly. That
        // matters where a forget gate is nearly zero, and the true difference is tiny.
        SSMC_EACH (s, Run{sources})
          terms[s] = other_scores[i * shape.chunk + s] * score[s];
        const double sum = fold<Combine::Sum>(terms, sources);
        known[t * Known + 1] = T(sum);
        known[t * Known + 2] = T(sum - T(sum));
      } else if constexpr (!Reverse) {
        SSMC_EACH (d, Run{int(shape.depth)})
          given[d] = a[t * deep + d] * staging[shape.width * deep + d];
        known[t * Known] = carried[i] * fold<Combine::Sum>(given, shape.depth) +
                           fold<Combine::Sum>(score, sources);
      }
    }
  }

  MlstmShape shape;
  Index depth = shape.depth + Keys;
  Index deep = round_up(depth, lanes<T>), wide = round_up(shape.width, tile_columns<T>);
  Gates<Reverse> gates;
  T *a, *b_transposed, *staging, *c, *state, *y, *scores, *given, *known, *own, *c_transposed,
      *other_scores;
  double *terms;
};

} // namespace mlstm

/// A chunk is a multiple of 32 steps.
template <bool Keys, bool Reverse, class T, class Gates, class Finish, class... Phases>
Status mlstm_read(const Launch &launch, MlstmShape shape, Sequence<const T> a, Sequence<const T> b,
                  Sequence<const T> c, Sequence<const T> own, Sequence<const T> states,
                  const Gates &gates, const Finish &finish, const Phases &...phases) {
  using Reader = mlstm::Reader<T, Keys, Reverse, ((2 + Keys) + ... + Phases::outputs)>;
  const Index chunks = mlstm::count_chunks(shape);
  return mlstm::each_item<Reader>(
      launch, shape, shape.batch * shape.heads * chunks, [&](Reader &reader, Index item) {
        // The head varies fastest, since heads are usually adjacent in memory.
        const Index chunk = item / shape.heads % chunks, first = chunk * shape.chunk;
        const Index row = item / shape.heads / chunks * shape.heads + item % shape.heads;
        const int steps = reader.load_gates(gates, row, chunk);
        for (int t = 0; t < steps; ++t)
          (phases(PrefetchRun<32>{}, row, first + t, 0, Take<T>{nullptr}, Give<T>{nullptr}), ...);
        reader.multiply(row, chunk, steps, {a, b, c, own, states});
        rows::each_phase<mlstm::count_sums<Keys, Reverse>>(
            [&]<int Before>(const auto &phase) {
              reader.template run_phase<Before>(phase, row, first, steps);
            },
            phases...);
        reader.run_finish(finish, row, first, steps);
      });
}

} // namespace ssmc::cpu
