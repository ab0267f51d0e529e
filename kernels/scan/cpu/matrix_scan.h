// S' = D * S + k (v - erase^T S)^T and y = q^T S', one step after another. See common/matrix_scan.h
// for the arguments, and matrix_steps.h for the layouts and the threads' shares.
//
// An element of the state costs three multiply-adds for each step, one more with `Erases`, and an
// exponential with rates. A product of chunks would save little of that, and this form needs
// neither logarithms nor quotients of decays.
#pragma once

#include "scan/cpu/matrix_steps.h"

namespace ssmc::cpu {
namespace matrix {

template <Decay Mode, bool Erases, class T>
struct Forward : Steps<Mode, Erases, T> {
  Forward(MatrixScanShape shape, Index strips, Allocator &memory)
      : Steps<Mode, Erases, T>(shape, strips, span, memory),
        state(memory.take<T>(this->state_size)), y(memory.take<T>(strips * span * this->width)) {}

  T *state, *y;
};

} // namespace matrix

template <Decay Mode, bool Erases, class X, class T, class E, class D>
Status matrix_scan(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                   Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
                   Sequence<const E> extra, Sequence<const T> initial, Sequence<X> y,
                   Sequence<T> last, Sequence<T> checkpoints) {
  using namespace matrix;
  using Worker = Forward<Mode, Erases, T>;
  constexpr Index width = Worker::width;
  // Fewer threads have wider shares, which may take more memory.
  for (int threads = 1; launch.measure && threads <= launch.threads; ++threads) {
    const Division division(launch, threads, shape, width);
    launch.measuring(division.parts * division.bytes_of<Worker>());
  }
  if (launch.measure)
    return nullptr;

  const Operands<X, D, E> operands{q, k, v, decay, extra};
  const Index chunk = shape.chunk > 0 ? shape.chunk : shape.length;
  const auto scan = [&](Worker &own, Item item) {
    own.begin(item, operands);
    own.pack_state(initial, 0, own.state);
    for (Index first = 0, count = 0; first < shape.length; first += count) {
      if (shape.chunk > 0 && first % chunk == 0)
        own.unpack_columns(own.state, own.rows, checkpoints, first / chunk * own.keys, own.keys);
      count = min(span, min(chunk - first % chunk, shape.length - first));
      own.pack(operands, first, count);
      own.expect(operands, {first + count, min(first + count + span, shape.length)});
      own.expect_columns(y, {first, first + count});
      own.ahead->spread_over(own.strips() * count);
      for (Index strip = 0; strip < own.strips(); ++strip)
        own.template advance<true>(strip, {0, count}, own.state + strip * own.rows * width,
                                   own.y + strip * span * width);
      own.unpack_columns(own.y, span, y, first, count);
    }
    own.unpack_columns(own.state, own.rows, last, 0, own.keys);
  };
  Division(launch, launch.threads, shape, width)
      .each_item<Worker>(launch, static_cast<char *>(launch.workspace), scan);
  return nullptr;
}

} // namespace ssmc::cpu
