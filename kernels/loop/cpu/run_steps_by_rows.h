// run_steps for a loop whose rows, such as the sequences of a batch, do not depend on each other.
// `step(part, t)` calls the templates of windows.h, to which the rows are the steps of one
// sequence.
//
// Ownership: a thread takes its rows through every step, and waits for no other. If the weights
//            outgrow L2 and serve only a few rows, all threads work on each launch instead, so that
//            each reads only a share of them.
// Cost:      that of the launches. Each thread reads all the weights at every step.
#pragma once

#include "loop/cpu/windows.h"

namespace ssmc::cpu {
namespace by_rows {

using Step = void (*)(const void *, const tiled::Part &, Index);

struct Owners {
  Owners(RowShares shape, int threads) : rows(shape.rows) {
    constexpr Index least_bytes = 2 << 10, cached_bytes = 768 << 10, many_rows = 8;
    count = int(max(1, min(min(threads, rows), rows * shape.row_bytes / least_bytes)));
    if (shape.shared_bytes + ceil_div(rows, count) * shape.row_bytes > cached_bytes &&
        rows < many_rows * threads)
      count = 1;
    threads_each = count > 1 ? 1 : threads;
    // A thread's short pieces of many sequences are more than the hardware's prefetcher follows.
    looks_ahead = count > 1 && ceil_div(rows, count) * shape.row_bytes <= cached_bytes / 8;
  }

  tiled::Part part(Launch launch, int owner) const {
    // Rows may be single elements, which two threads should not write to one cache line.
    const Index unit = rows >= 64 * Index(count) ? 16 : 1;
    launch.threads = threads_each;
    return {launch, {0, 1}, share(rows, owner, count, unit), rows};
  }

  /// The workspace of each.
  Index bytes(Launch launch, Step step, const void *context) const {
    size_t most = 0;
    launch.measure = &most;
    for (int owner = 0; owner < count; ++owner)
      step(context, part(launch, owner), 0);
    return round_up(Index(most), 256);
  }

  Index rows;
  int count, threads_each;
  bool looks_ahead;
};

inline Status run(const Launch &launch, RowShares shape, Index steps, Step step,
                  const void *context) {
  if (launch.covers_smaller) {
    // Either one owner has every thread, or each owner has one thread and at most all rows.
    Owners only(shape, 1);
    launch.measuring(min(launch.threads, shape.rows) * only.bytes(launch, step, context));
    only.threads_each = launch.threads;
    launch.measuring(only.bytes(launch, step, context));
    return nullptr;
  }
  for (int threads = 1; launch.measure && threads <= launch.threads; ++threads) {
    const Owners owners(shape, threads);
    launch.measuring(owners.count * owners.bytes(launch, step, context));
  }
  if (launch.measure)
    return nullptr;
  const Owners owners(shape, launch.threads);
  const Index bytes = owners.bytes(launch, step, context);
  parallel(launch, owners.count, [&](int owner) {
    tiled::Part own = owners.part(launch, owner);
    own.launch.workspace = static_cast<char *>(launch.workspace) + owner * bytes;
    tiled::Part ahead = own;
    ahead.prefetches = true;
    for (Index t = 0; t < steps; ++t) {
      if (owners.looks_ahead && t + 2 < steps)
        step(context, ahead, t + 2);
      step(context, own, t);
    }
  });
  return nullptr;
}

} // namespace by_rows

template <class Step>
Status run_steps_by_rows(const Launch &launch, RowShares shape, Index steps, const Step &step) {
  const auto call = [](const void *context, const tiled::Part &part, Index t) {
    (*static_cast<const Step *>(context))(part, t);
  };
  return by_rows::run(launch, shape, steps, call, &step);
}

} // namespace ssmc::cpu
