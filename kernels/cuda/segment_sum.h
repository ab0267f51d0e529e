// segment_sum: a scatter of sums whose index is the same all along c2. store(c0, j, c2) takes the
// sum of load's values at (c0, c1, c2) over the c1 at which `where` gives j.
//
// Layout     A block's totals are in shared memory, [j][c2], beside a byte for each c1 that says
//            which of them, if any, it belongs to.
// Ownership  A block has a few j and a thread one run of each, which it adds to in order of c1. So
//            there are no atomics, and sums repeat bit for bit. A long c1 is cut into parts, which
//            bounds the time when most rows have one index.
// Cost       Each value is loaded once, and each index once for each 16 j.
#pragma once

#include "cuda/element.h"
#include "cuda/parts.h"

namespace ssmc::cuda {

template <class T, class Where, class Load, class Store>
struct SegmentSum {
  static constexpr int threads = 128, resident = 0, span = 16, marks = 2048;
  static constexpr int width = least<int>(Store::width, 16 / sizeof(T));
  using Run = Vector<T, width>;
  static constexpr int shared_bytes = marks + span * threads * sizeof(Run);

  /// The last stage, at the width of a run here.
  struct Finish : Store {
    static constexpr int width = SegmentSum::width;
  };

  Extents extents;
  Index targets, rows_per_part;
  Divisor tiles, spans, batches;
  Parts<T, 1, width> parts;
  Where where;
  Load load;
  Store store;

  static SSMC_INLINE Run *total(int j) {
    return reinterpret_cast<Run *>(shared_memory<char>() + marks) + j * threads + thread_index();
  }

  SSMC_INLINE void operator()(Index block) const {
    const auto [strip, tile] = tiles.divide(block);
    const auto [line, number] = spans.divide(strip);
    const auto [part, c0] = batches.divide(line);
    const Index first = number * span, c2 = (tile * threads + thread_index()) * width;
    const Index stop = least(extents.c1, (part + 1) * rows_per_part);
    const int count = int(least<Index>(span, targets - first));
    for (int j = 0; j < span; ++j)
      store_as(total(j), Run{});

    for (Index start = part * rows_per_part; start < stop; start += marks) {
      sync_block();
#pragma unroll 1
      for (int i = 4 * thread_index(); i < marks; i += 4 * threads) {
        uint32_t word = 0;
#pragma unroll
        for (int v = 0; v < 4; ++v) {
          const Index c1 = start + i + v,
                      j = c1 < stop ? load_element<Index>(where, c0, c1, 0) : -1;
          word |= uint32_t(j >= first && j < first + count ? j - first + 1 : 0) << 8U * v;
        }
        store_as(shared_memory<uint8_t>() + i, word);
      }
      sync_block();
      if (c2 < extents.c2)
        add_marked(c0, start, int(least<Index>(marks, stop - start)), c2);
    }

    for (int j = 0; j < count && c2 < extents.c2; ++j) {
      Values<T, 1, width> sums;
      load_vector(sums.at[0], total(j)->at);
      if (parts.count > 0)
        parts.put(part, c0, first + j, c2, sums);
      else
        call<width>(store, extents.c2 - c2, c0, first + j, c2, sums.in(), Nothing{});
    }
  }

  SSMC_INLINE void add_marked(Index c0, Index start, int rows, Index c2) const {
    for (int i = 0; i < rows; i += 8) {
      Index c1 = start + i;
      for (auto word = load_as<uint64_t>(shared_memory<uint8_t>() + i); word; word >>= 8U, ++c1)
        if (const int mark = int(word & 0xffU)) {
          Values<T, 1, width> terms{};
          call<width>(load, extents.c2 - c2, c0, c1, c2, Nothing{}, terms.out());
          Run sums = load_as<Run>(total(mark - 1));
#pragma unroll
          for (int v = 0; v < width; ++v)
            sums.at[v] += terms.at[0][v];
          store_as(total(mark - 1), sums);
        }
    }
  }
};

template <class T, class Where, class Load, class Store>
Status segment_sum(const Launch &launch, Extents extents, Index targets, const Where &where,
                   const Load &load, const Store &store) {
  using Kernel = SegmentSum<T, Where, Load, Store>;
  const Index fit = Workspace::budget / (extents.c0 * targets * extents.c2 * Index(sizeof(T)));
  const Index rounds = ceil_div(extents.c1, Kernel::marks);
  const Index rows = ceil_div(rounds, clamp<Index>(fit, 1, rounds)) * Kernel::marks;
  const Index count = ceil_div(extents.c1, rows), spans = ceil_div(targets, Kernel::span);
  const Index tiles = ceil_div(extents.c2, Kernel::threads * Kernel::width);
  Workspace workspace(launch);
  Parts<T, 1, Kernel::width> parts;
  if (count > 1)
    parts = {workspace, count, {extents.c0, targets, extents.c2}};
  SSMC_TRY(
      start(launch, count * extents.c0 * spans * tiles,
            Kernel{extents, targets, rows, tiles, spans, extents.c0, parts, where, load, store}));
  return count > 1 ? add_parts(launch, parts, typename Kernel::Finish{store}) : nullptr;
}

} // namespace ssmc::cuda
