// Prefetches memory whose addresses only a stage knows. The stage is called with an empty run, so
// it reads and writes nothing, but it passes the address of each operand to the run's `touch`.
#pragma once

#include "support/cpu/parallel.h"
#include "support/cpu/vector.h"

namespace ssmc::cpu {

constexpr int line_bytes = 64;

SSMC_INLINE void prefetch_to_l2(const void *p) { __builtin_prefetch(p, 0, 2); }

/// An empty run that prefetches `Elements` of each operand immediately.
template <int Elements>
struct PrefetchRun {
  static constexpr int count = 0;

  template <class T>
  SSMC_INLINE void touch(const T *p) const {
    for (size_t byte = 0; byte < Elements * sizeof(T); byte += line_bytes)
      prefetch_to_l2(reinterpret_cast<const char *>(p) + byte);
  }
};

/// Cache lines that will be needed soon. A burst of prefetches stalls the core just as loads would,
/// so the product's inner loop issues them from this queue, one every other step.
struct PrefetchQueue {
  static constexpr int capacity = 1024, at_once = lanes<Index>;
  Index lines[capacity + at_once];
  int next = 0, end = 0;

  void reset() { next = end = 0; }

  /// Queues `count` lines that are `step` bytes apart. What does not fit is dropped.
  SSMC_INLINE void push_lines(const void *first, Index step, Index count) {
    const Index start = end, stop = min(start + count, capacity);
    Vector<Index> addresses = reinterpret_cast<Index>(first) + step * iota(indices<at_once>());
    for (Index at = start; at < stop; at += at_once, addresses += step * at_once)
      store(lines + at, addresses);
    end = int(stop);
  }

  template <class T>
  SSMC_INLINE void push(const T *p, Index count) {
    push_lines(p, line_bytes, ceil_div(count * Index(sizeof(T)), line_bytes));
  }

  template <int... I>
  static SSMC_INLINE Vector<Index> iota(Indices<I...>) {
    return Vector<Index>{I...};
  }
};

/// An empty run that adds `elements` of each operand to a queue.
struct QueueRun {
  static constexpr int count = 0;
  PrefetchQueue *queue;
  Index elements;

  template <class T>
  SSMC_INLINE void touch(const T *p) const {
    queue->push(p, elements);
  }
};

} // namespace ssmc::cpu
