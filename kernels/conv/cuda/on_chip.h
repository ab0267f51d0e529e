// What long_conv and tensor_conv share. A team of threads has one channel and a split of the batch.
// There are several splits only when the channels cannot fill the chip.
#pragma once

#include "conv/cuda/conv_roles.h"
#include "reduction/cuda/parts.h"

namespace ssmc::cuda {

/// The arguments of a kernel, and the ways out for its results.
template <class First, class Second, class Store>
struct OnChip {
  ConvRoles roles;
  Index batch;
  Divisor channels;
  Index splits, rows_each; ///< Split s has the rows from s * rows_each.
  Parts<float, 1, Store::width> parts;
  First first;
  Second second;
  Store store;

  SSMC_INLINE auto to_row(Index row, Index channel) const {
    return [=, this](int time, const auto &values) {
      call<Store::width>(store, int(roles.result.length) - time, row, channel, time, values.in(),
                         Nothing{});
    };
  }

  SSMC_INLINE auto to_filter(Index split, Index channel) const {
    return [=, this](int time, const auto &values) {
      if (parts.count > 0)
        parts.put(split, 0, channel, time, values);
      else
        store(clipped<Store::width>(roles.result.length - time), Index(0), channel, Index(time),
              values.in(), Nothing{});
    };
  }
};

/// Starts a kernel that has `teams` in a block, each of which needs the time `duration(rows_each)`.
/// It then adds up the parts of a filter's gradient.
template <class Kernel, ConvResult Result, class First, class Second, class Store>
Status start_on_chip(const Launch &launch, ConvShape shape, const First &first,
                     const Second &second, const Store &store) {
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const Index capacity = Index(multiprocessors) * Kernel::resident * Kernel::teams;
  const Index rows_each = best_rows_each(shape.batch, shape.channels, capacity, Kernel::duration);
  const Index splits = ceil_div(shape.batch, rows_each);

  Workspace workspace(launch);
  Parts<float, 1, Store::width> parts;
  if (Result == ConvResult::Filter && splits > 1)
    parts = {workspace, splits, {1, shape.channels, shape.taps}};
  SSMC_TRY(start(launch, ceil_div(shape.channels * splits, Kernel::teams),
                 Kernel{{ConvRoles(Result, shape), shape.batch, shape.channels, splits, rows_each,
                         parts, first, second, store}}));
  if constexpr (Result == ConvResult::Filter)
    if (splits > 1)
      return add_parts(launch, parts, store);
  return nullptr;
}

} // namespace ssmc::cuda
