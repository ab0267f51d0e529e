// total[k](c0, c2) = combine over c1 of load's value k; finish(c0, 0, c2) takes the totals.
//
// Layout:    a strip of columns is accumulated on the stack, [value][column]: in T over a block of
//            rows, and in Total<T> over the blocks.
// Ownership: a thread has whole strips. When those are few it has a share of the rows of every
//            strip instead, and the shares are combined in order afterwards.
// Cost:      the stages' bytes; one operation for each value.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/parallel.h"

namespace ssmc::cpu {
namespace columns {

constexpr int strip_width = 512;
constexpr int block_rows = 32;

using Strip = Columns<strip_width>;

template <class Load, class T>
[[gnu::noinline]] void reset(T *values, Run run) {
  for (int k = 0; k < Load::outputs; ++k)
    SSMC_EACH (v, run)
      values[k * strip_width + v] = identity<Load::combine, T>();
}

template <class Load, class Wide, class T>
[[gnu::noinline]] void merge(Wide *totals, const T *values, Run run) {
  for (int k = 0; k < Load::outputs; ++k)
    SSMC_EACH (v, run)
      Accumulate<Load::combine, Wide, strip_width>{totals}(k, v, values[k * strip_width + v]);
}

template <class T, class Load>
[[gnu::noinline]] void accumulate(const Load &load, Strip strip, Range rows, Total<T> *totals) {
  const Load stage = load;
  alignas(64) T block[Load::outputs * strip_width];
  reset<Load>(totals, strip.run);
  for (Index first = rows.begin; first < rows.end; first += block_rows) {
    reset<Load>(block, strip.run);
    for (Index c1 = first; c1 < min(first + block_rows, rows.end); ++c1)
      stage(strip.run, strip.c0, c1, strip.c2, Nothing{},
            Accumulate<Load::combine, T, strip_width>{block});
    merge<Load>(totals, block, strip.run);
  }
}

} // namespace columns

template <class T, class Finish, class Load>
Status reduce_columns(const Launch &launch, Extents extents, const Finish &finish,
                      const Load &load) {
  constexpr int each = Load::outputs * columns::strip_width;
  const Index elements = extents.c0 * extents.c1 * extents.c2;
  const Index strips = columns::Strip::count(extents);
  const Index few = 4 * Index(launch.threads);
  const int most_slices = count_parts(launch, elements, extents.c1 / 8);
  const int slices = strips < few ? most_slices : 1;
  if (launch.covers_smaller && most_slices > 1)
    launch.measuring(min(strips, few) * most_slices * each * sizeof(Total<T>));
  if (launch.measuring(slices > 1 ? strips * slices * each * sizeof(Total<T>) : 0))
    return nullptr;

  auto *partial = static_cast<Total<T> *>(launch.workspace); // [strip][slice][each]
  if (slices > 1)
    parallel(launch, slices, [&](int slice) {
      for (Index s = 0; s < strips; ++s)
        columns::accumulate<T>(load, {extents, s}, share(extents.c1, slice, slices),
                               partial + (s * slices + slice) * each);
    });

  const int parts = count_parts(launch, slices > 1 ? strips * slices * each : elements, strips);
  parallel(launch, parts, [&](int part) {
    const Finish stage = finish;
    alignas(64) Total<T> own[each];
    const Range range = share(strips, part, parts);
    for (Index s = range.begin; s < range.end; ++s) {
      const columns::Strip strip(extents, s);
      Total<T> *totals = slices > 1 ? partial + s * slices * each : own;
      if (slices == 1)
        columns::accumulate<T>(load, strip, {0, extents.c1}, totals);
      for (int slice = 1; slice < slices; ++slice)
        columns::merge<Load>(totals, totals + slice * each, strip.run);
      stage(strip.run, strip.c0, 0, strip.c2, Take<T, Total<T>>{totals, columns::strip_width},
            Nothing{});
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
