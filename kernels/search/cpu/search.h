// store(batch, query, 0) takes, for each value that `score` makes of the product
//   sum over k of queries(batch, query, k) * codes(batch, code, k),
// the code at which it is largest. If bit s of `Unique` is set, a tie in value s gives -1.
//
// Layout:    a block of queries is packed once and stays in L2, side by side in vectors, so each
//            lane keeps a leader (its best code so far). Codes pass through L1 a strip at a time.
// Ownership: a thread has whole blocks. When those are few it has a share of a block's codes, and
//            the leaders of the shares are compared afterwards.
// Cost:      2 * depth operations and one call of `score` for each pair. Where search_screen.h
//            applies, the operations are on int16, and `score` is called twice.
#pragma once

#include "search/cpu/search_screen.h"

namespace ssmc::cpu {

template <class T, unsigned Unique, class Queries, class Codes, class Score, class Store>
Status search(const Launch &launch, SearchShape shape, const Queries &queries, const Codes &codes,
              const Score &score, const Store &store) {
  using Leaders = searching::Leaders<T>;
  constexpr int count = Score::outputs;
  const Index fit =
      min(product::most_columns, product::block_bytes / Index(sizeof(T)) / shape.depth);
  const Index width =
      tile_columns<T> *
      product::Problem<T, T>::even(ceil_div(shape.queries, tile_columns<T>), fit / tile_columns<T>);
  const Index across = ceil_div(shape.queries, width), blocks = shape.batch * across;
  const Index work =
      blocks * width * shape.codes * (shape.depth / product::products_per_element + 1);
  const int shares = blocks < 2 * launch.threads ? count_parts(launch, work, shape.codes / 64) : 1;
  const int parts = count_parts(launch, work, blocks * shares);

  using Exact = searching::Exact<T, Queries, Codes, Score>;
  using Screen = searching::Screen<Unique, Exact>;
  constexpr bool screens = same<T, float> && multiplies_pairs;
  const auto bytes_each = [&](Exact exact) {
    Allocator sizes{nullptr};
    exact.take(sizes);
    if constexpr (screens)
      if (launch.covers_smaller || Screen::is_faster(shape))
        Screen{exact}.take(sizes);
    return sizes.used;
  };
  if (launch.covers_smaller) {
    const Index widest = min(round_up(shape.queries, tile_columns<T>), product::most_columns);
    const Index threads = launch.threads, tiles = ceil_div(shape.queries + widest, tile_columns<T>);
    launch.measuring(threads * bytes_each({shape, widest, queries, codes, score}) +
                     max(shape.batch * tiles * Leaders::bytes(count * tile_columns<T>),
                         2 * threads * threads * Leaders::bytes(count * widest)));
  }
  const Exact blank{shape, width, queries, codes, score};
  const Index each = bytes_each(blank), leader_bytes = Leaders::bytes(count * width);
  if (launch.measuring(parts * each + blocks * shares * leader_bytes))
    return nullptr;
  char *const workspace = static_cast<char *>(launch.workspace);
  const auto leaders = [&](Index item) {
    return Leaders({workspace + parts * each + item * leader_bytes}, count * width);
  };
  const auto rows_of = [&](Index block) {
    return Range{block % across * width, min(shape.queries, (block % across + 1) * width)};
  };

  parallel(launch, parts, [&](int part) {
    Allocator memory{workspace + part * each};
    Exact exact = blank;
    exact.take(memory);
    const Range items = share(blocks * shares, part, parts);
    for (Index item = items.begin; item < items.end; ++item) {
      const Index batch = item / shares / across;
      const Range rows = rows_of(item / shares);
      const Range own = share(shape.codes, item % shares, shares, tile_rows);
      exact.pack(batch, rows);
      Index next = own.begin;
      if constexpr (screens)
        if (Screen::is_faster(shape)) {
          Screen screen{exact};
          Allocator rest = memory;
          screen.take(rest);
          next = screen.run(batch, rows, own, leaders(item), shares > 1);
        }
      exact.run(batch, rows, {next, own.end}, leaders(item), next == own.begin);
    }
  });

  const int finishers = count_parts(launch, blocks * width * shares, blocks);
  parallel(launch, finishers, [&](int part) {
    const Range range = share(blocks, part, finishers);
    for (Index block = range.begin; block < range.end; ++block)
      for (Index row = rows_of(block).begin, i = 0; row < rows_of(block).end; ++row, ++i) {
        Index places[count];
        for (int s = 0; s < count; ++s) {
          Leader<T> leader;
          for (Index item = block * shares; item < (block + 1) * shares; ++item)
            leader.offer(leaders(item)[s * width + i]);
          places[s] = leader.result(Unique >> s & 1U);
        }
        store(FixedRun<1>{}, block / across, row, 0, Take<Index>{places, 1}, Nothing{});
      }
  });
  return nullptr;
}

} // namespace ssmc::cpu
