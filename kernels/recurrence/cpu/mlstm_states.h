// ssm.mlstm_states: the state of an mLSTM at each boundary between chunks. For each chunk,
//   state <- decay state + [values, extra]^T (weights keys).
//
// Layout:    a band of the state's rows, and a chunk's keys and values, are packed.
// Ownership: a thread has whole bands of a row's state.
// Cost:      the sequences' and the states' bytes; depth multiply-adds for each value.
#pragma once

#include "recurrence/cpu/mlstm.h"

namespace ssmc::cpu {
namespace mlstm {

/// The rows of the state that a thread takes at a time. The last band also has the row of `extra`.
constexpr Index band = 64;

template <class T, bool Reverse>
class Carrier {
public:
  Carrier(MlstmShape shape, Allocator &memory)
      : shape(shape), gates(shape, memory), keys(memory.take<T>(shape.chunk * pitch)),
        values(memory.take<T>(shape.chunk * tall)), state(memory.take<T>(tall * pitch)),
        weights(memory.take<T>(shape.chunk)) {}

  template <class Stage>
  void run(Index row, Index first, Sequence<const T> all_keys, Sequence<const T> all_values,
           Sequence<const T> initial, Sequence<T> states, const Stage &stage) {
    const Index b = row / shape.heads, h = row % shape.heads, chunks = count_chunks(shape);
    const Index own = min(band, shape.width - first), rows = own + (first + own == shape.width);
    const auto store_state = [&](Index cut) {
      copy_rows<T>(state, pitch, address(states, b, h, cut * (shape.width + 1) + first),
                   states.step, rows, shape.depth);
    };
    copy_rows(address(initial, b, h, first), initial.step, state, pitch, rows, shape.depth);
    store_state(Reverse ? chunks : 0);
    for (Index done = 0; done < chunks; ++done) {
      const Index chunk = Reverse ? chunks - 1 - done : done, start = chunk * shape.chunk;
      const int steps = gates.load(stage, shape, row, chunk);
      copy_rows(address(all_values, b, h, start) + first, all_values.step, values, tall, steps,
                own);
      advance(address(all_keys, b, h, start), all_keys.step, steps, own, rows);
      store_state(chunk + !Reverse);
    }
  }

private:
  [[gnu::noinline]] void advance(const T *given, Index stride, int steps, Index own, Index rows) {
    SSMC_EACH (s, Run{steps})
      weights[s] = weight<T>(gates.from(s) - gates.after);
    for (int s = 0; s < steps; ++s) {
      values[s * tall + own] = T(gates.extra(s));
      SSMC_EACH (d, Run{int(shape.depth)})
        keys[s * pitch + d] = weights[s] * given[s * stride + d];
    }
    const T decay = weight<T>(gates.before - gates.after);
    SSMC_EACH (i, Run{int(tall * pitch)})
      state[i] *= decay;
    multiply_small(values, 1, tall, keys, pitch, state, pitch, {rows, shape.depth, steps}, true);
  }

  MlstmShape shape;
  Index pitch = round_up(shape.depth, tile_columns<T>);
  Index tall = round_up(min(band, shape.width) + 1, small_rows);
  Gates<Reverse> gates;
  T *keys, *values, *state, *weights;
};

} // namespace mlstm

template <bool Reverse, class T, class Gates>
Status mlstm_states(const Launch &launch, MlstmShape shape, Sequence<const T> keys,
                    Sequence<const T> values, Sequence<const T> initial, Sequence<T> states,
                    const Gates &gates) {
  const Index bands = ceil_div(shape.width, mlstm::band);
  return mlstm::each_item<mlstm::Carrier<T, Reverse>>(
      launch, shape, shape.batch * shape.heads * bands, [&](auto &carrier, Index item) {
        carrier.run(item / bands, item % bands * mlstm::band, keys, values, initial, states, gates);
      });
}

} // namespace ssmc::cpu
