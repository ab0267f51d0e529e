// The gradients of matrix_scan. See common/matrix_scan.h for the arguments, and matrix_adjoint.h
// and matrix_products.h for the formulas. A thread takes its columns of a head back one chunk at a
// time, and recomputes the chunk's states from its checkpoint. That costs about three times as much
// as forward.
//
// What several items contribute to is added up afterwards, in a fixed order: the sums over the
// columns of a head that was split, and the rates' sum over the batch.
#pragma once

#include "scan/cpu/matrix_products.h"

namespace ssmc::cpu {
namespace matrix {

template <Decay Mode, bool Erases, class T>
struct WorkerFor {
  using Type = Adjoint<Mode, Erases, T>;
};

template <bool Erases, class T>
struct WorkerFor<Decay::Head, Erases, T> {
  using Type = ProductAdjoint<Erases, T>;
};

/// The items' parts of one gradient, as [part][batch][head][row][feature].
template <class T>
struct Parts {
  Parts(Index count, Index batch, Index heads, Index rows, Index features, Allocator &memory)
      : count(count), batch(batch), heads(heads), rows(rows), features(features),
        size(batch * heads * rows * features), data(memory.take<T>(count * size)) {}

  Sequence<T> part(Index which) const {
    return {data + which * size, heads * rows * features, rows * features, features};
  }

  /// Writes one thread's share of the sum.
  template <class X>
  [[gnu::noinline]] void add_up(Sequence<X> to, int thread, int threads) const {
    const Range own = share(count > 0 ? batch * heads * rows : 0, thread, threads);
    for (Index at = own.begin; at < own.end; ++at) {
      T *const sum = data + at * features;
      for (Index which = 1; which < count; ++which) {
        SSMC_EACH (v, Run{int(features)})
          sum[v] += sum[which * size + v];
      }
      const Writer<X> target{address(to, at / rows / heads, at / rows % heads, at % rows), 1};
      SSMC_EACH (v, Run{int(features)})
        target.set(v, sum[v]);
    }
  }

  Index count, batch, heads, rows, features, size;
  T *data;
};

template <Decay Mode, bool Erases, class T>
struct SharedSums {
  SharedSums(const Division &division, Allocator &memory)
      : rows{of_rows(division, true, division.shape.keys, memory),
             of_rows(division, true, division.shape.keys, memory),
             of_rows(division, Mode != Decay::Rates, count_decays(Mode, division.shape), memory),
             of_rows(division, Erases, division.shape.keys, memory)},
        rates(Mode == Decay::Rates ? division.shape.batch : 0, 1, division.shape.heads,
              division.shape.keys, division.shape.values, memory) {}

  static Parts<T> of_rows(const Division &division, bool used, Index features, Allocator &memory) {
    const MatrixScanShape shape = division.shape;
    const Index count = used && division.splits > 1 ? division.splits : 0;
    return {count, shape.batch, shape.heads, shape.length, features, memory};
  }

  Parts<T> rows[RowSums];
  Parts<double> rates;
};

} // namespace matrix

template <Decay Mode, bool Erases, class X, class T, class E, class D>
Status matrix_scan_backward(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                            Sequence<const X> k, Sequence<const X> v, Sequence<const D> decay,
                            Sequence<const E> extra, Sequence<const T> checkpoints,
                            Sequence<const X> dy, Sequence<const T> dlast, Sequence<X> dq,
                            Sequence<X> dk, Sequence<X> dv, Sequence<D> ddecay, Sequence<E> dextra,
                            Sequence<T> dinitial) {
  using namespace matrix;
  using Worker = typename WorkerFor<Mode, Erases, T>::Type;
  using Shared = SharedSums<Mode, Erases, T>;
  constexpr Index width = Worker::width;
  // Fewer threads have wider shares, which may take more memory.
  for (int threads = 1; launch.measure && threads <= launch.threads; ++threads) {
    const Division division(launch, threads, shape, width);
    Allocator counter{nullptr};
    (void)Shared(division, counter);
    if (launch.covers_smaller && division.strips > 1 && division.parts > 1) {
      // Heads are split only if they are fewer than the parts, into at most twice as many items.
      Division split = division;
      split.shape.batch = split.shape.heads = 1;
      split.splits = min(2 * Index(division.parts), division.heads * division.strips);
      (void)Shared(split, counter);
    }
    launch.measuring(counter.used + division.parts * division.bytes_of<Worker>());
  }
  if (launch.measure)
    return nullptr;

  const Division division(launch, launch.threads, shape, width);
  Allocator memory{static_cast<char *>(launch.workspace)};
  const Shared shared(division, memory);
  const Operands<X, D, E> operands{q, k, v, decay, extra};

  // The work on a span hides the wait for its results' memory, and for the steps that come next.
  const auto expect = [&](const Worker &own, Range now) {
    const auto before = [&](Index steps) {
      return Range{max(now.begin - steps, 0), max(now.end - steps, 0)};
    };
    own.expect(operands, before(shape.chunk));
    own.expect_columns(dy, before(span));
    own.expect_columns(dv, now);
    own.expect_keys(dq, now);
    own.expect_keys(dk, now);
    if constexpr (Erases)
      own.expect_keys(dextra, now);
    if constexpr (Mode == Decay::Rates)
      own.expect_columns(ddecay, now);
    else if constexpr (Mode == Decay::Key)
      own.expect_keys(ddecay, now);
  };
  const auto write_span = [&](const Worker &own, Index first, Index count) {
    const auto write_sums = [&](RowSum which, auto whole) {
      const Parts<T> &parts = shared.rows[which];
      if (parts.count > 0)
        own.unpack_keys(own.row_sum(which), parts.part(own.item.split), first, count,
                        parts.features);
      else
        own.unpack_keys(own.row_sum(which), whole, first, count, parts.features);
    };
    write_sums(Dq, dq);
    write_sums(Dk, dk);
    own.unpack_columns(own.dv, span, dv, first, count);
    if constexpr (Mode == Decay::Rates)
      own.unpack_columns(own.dintervals, span, ddecay, first, count);
    else
      write_sums(Ddecay, ddecay);
    if constexpr (Erases)
      write_sums(Derase, dextra);
  };
  division.each_item<Worker>(launch, memory.start + memory.used, [&](Worker &own, Item item) {
    own.begin(item, operands);
    own.pack_state(dlast, 0, own.cotangent);
    for (Index chunk = count_chunks(shape) - 1; chunk >= 0; --chunk) {
      const Index start = chunk * shape.chunk, count = min(shape.chunk, shape.length - start);
      own.pack(operands, start, count);
      own.pack_state(checkpoints, chunk * shape.keys, own.starts);
      own.replay(count);
      for (Index first = (count - 1) / span * span; first >= 0; first -= span) {
        const Range steps{first, min(first + span, count)};
        own.pack_columns(dy, start + first, steps.size(), own.dy, span);
        expect(own, {start + steps.begin, start + steps.end});
        own.differentiate(steps);
        write_span(own, start + first, steps.size());
      }
    }
    own.unpack_columns(own.cotangent, own.rows, dinitial, 0, shape.keys);
    if constexpr (Mode == Decay::Rates) {
      // The parts are the batch, so they lie as a batch would.
      own.unpack_columns(own.drates, own.rows, shared.rates.part(0), 0, shape.keys);
      clear(own.drates, own.state_size);
    }
  });

  if (division.splits > 1 || Mode == Decay::Rates)
    parallel(launch, division.parts, [&](int part) {
      shared.rows[Dq].add_up(dq, part, division.parts);
      shared.rows[Dk].add_up(dk, part, division.parts);
      shared.rows[Ddecay].add_up(ddecay, part, division.parts);
      if constexpr (Mode == Decay::Rates)
        shared.rates.add_up(dextra, part, division.parts);
      else
        shared.rows[Derase].add_up(dextra, part, division.parts);
    });
  return nullptr;
}

} // namespace ssmc::cpu
