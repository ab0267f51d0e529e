// The scatter behind `scatter` and `segment_sum`: sort the indices once, then combine each run of
// equal ones, which is a segment. There are no atomics, so sums repeat bit for bit.
//
// Layout     The indices of one c0 are a slab. A key numbers a slab and a destination in it, with
//            one more destination for indices out of range. The sorted keys, the c1 of each and
//            where each segment starts are in the workspace. So is a tree over the sorted order,
//            whose nodes hold the total of 32 children if those all lie in one segment.
// Ownership  A thread has one run of one destination, or of one node. However long a segment is,
//            the thread adds at most 62 terms on each level of the tree.
// Cost       Each value is loaded once. Each index makes a trip through the workspace for each
//            byte of a key.
#pragma once

#include "index/cuda/radix_sort.h"
#include "pointwise/cuda/map.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda::segments {

constexpr int fan_bits = 5, fan = 1 << fan_bits;

/// The slabs that are sorted together, from `first` on.
struct Piece {
  Index first, rows, targets;
  Divisor columns; ///< The indices in a row: 1 if one index applies to a whole row of values.
  Divisor keys_per_slab;

  __host__ __device__ Index slab_size() const { return rows * columns.value; }
  __host__ __device__ Index key(Index slab, Index j, Index column) const {
    return slab * keys_per_slab.value + j * columns.value + column;
  }
};

template <class Where>
struct ListIndices {
  static constexpr int width = 1;
  Piece piece;
  Where where;
  uint32_t *keys, *rows;

  SSMC_INLINE void operator()(Run<width>, Index slab, Index c1, Index c2, Nothing, Nothing) const {
    const auto j = load_element<Index>(where, piece.first + slab, c1, c2);
    const Index place = slab * piece.slab_size() + c1 * piece.columns.value + c2;
    keys[place] = uint32_t(j >= 0 && j < piece.targets ? piece.key(slab, j, c2)
                                                       : piece.key(slab, piece.targets, 0));
    rows[place] = uint32_t(c1);
  }
};

/// Finds the first place in the sorted keys that holds each key, or a larger one.
struct FindStarts {
  static constexpr int width = 1;
  Piece piece;
  const uint32_t *keys;
  uint32_t *starts;

  SSMC_INLINE void operator()(Run<width>, Index, Index slab, Index i, Nothing, Nothing) const {
    const Index key = piece.key(slab, 0, i);
    Index low = slab * piece.slab_size(), high = low + piece.slab_size();
    while (low < high) {
      if (const Index middle = (low + high) / 2; keys[middle] < key)
        low = middle + 1;
      else
        high = middle;
    }
    starts[key] = uint32_t(low);
  }
};

/// Level 0 is the values themselves, in sorted order. `nodes` holds the levels above it, one after
/// another, and a node has `pitch` totals.
template <class T, int Width, class Load>
struct Tree {
  using Totals = Values<T, 1, Width>;
  const uint32_t *rows;
  Index leaves, pitch;
  T *nodes;
  Load load;

  SSMC_INLINE T *at(int level, Index node, Index c2) const {
    for (int lower = 1; lower < level; ++lower)
      node += leaves >> (fan_bits * lower);
    return nodes + node * pitch + (pitch > 1 ? c2 : 0);
  }

  SSMC_INLINE void add(Totals &totals, Run<Width> run, int level, Index node, Index c0,
                       Index c2) const {
    Totals terms{};
    if (level == 0)
      load(run, c0, Index(rows[node]), c2, Nothing{}, terms.out());
    else
      load_vector(terms.at[0], at(level, node, c2));
#pragma unroll
    for (int v = 0; v < Width; ++v)
      totals.at[0][v] = combine<Load::combine>(totals.at[0][v], terms.at[0][v]);
  }
};

template <class T, int Width, class Load>
struct BuildLevel {
  static constexpr int width = Width;
  Piece piece;
  const uint32_t *keys;
  int level;
  Tree<T, Width, Load> tree;

  SSMC_INLINE void operator()(Run<width> run, Index, Index node, Index offset, Nothing,
                              Nothing) const {
    const int bits = fan_bits * level;
    const uint32_t key = keys[node << bits];
    const auto [slab, destination] = piece.keys_per_slab.divide(key);
    const auto [j, column] = piece.columns.divide(destination);
    if (key != keys[((node + 1) << bits) - 1] || j == piece.targets)
      return;
    auto totals = identities<Load::combine, T, 1, Width>();
    for (int child = 0; child < fan; ++child)
      tree.add(totals, run, level - 1, node * fan + child, piece.first + slab, column + offset);
    store_vector(tree.at(level, node, offset), totals.at[0]);
  }
};

template <class T, int Width, class Load, class Store>
struct CombineSegment {
  static constexpr int width = Width;
  Piece piece;
  const uint32_t *starts;
  Tree<T, Width, Load> tree;
  Store store;

  SSMC_INLINE void operator()(Run<width> run, Index slab, Index j, Index c2, Nothing,
                              Nothing) const {
    const Index key = piece.key(slab, j, piece.columns.value > 1 ? c2 : 0), c0 = piece.first + slab;
    auto totals = identities<Load::combine, T, 1, Width>();
    Index low = starts[key], high = starts[key + 1];
    for (int level = 0; low < high; ++level) {
      // The nodes at both ends that do not make up a whole parent.
      const int head = int(least(high - low, -low & (fan - 1)));
      const int tail = int(least(high - low - head, high & (fan - 1)));
      for (int i = 0; i < head + tail; ++i)
        tree.add(totals, run, level, i < head ? low + i : high - tail + (i - head), c0, c2);
      low = ceil_div(low, fan);
      high /= fan;
    }
    store(run, c0, j, c2, totals.in(), Nothing{});
  }
};

/// `columns` is 1 if the index does not depend on c2. Otherwise it is c2's extent, and Width is 1.
template <class T, int Width, class Where, class Load, class Store>
Status reduce(const Launch &launch, Extents extents, Index targets, Index columns,
              const Where &where, const Load &load, const Store &store) {
  Piece piece{0, extents.c1, targets, columns, targets * columns + 1};
  const Index largest = most(piece.slab_size(), piece.keys_per_slab.value);
  if (largest > longest_radix_sort)
    return "a scatter must have fewer than 2^31 indices and destinations for each batch element";
  const Index payload = extents.c2 / columns, pitch = ceil_div(payload, Width) * Width;
  const auto most_slabs = clamp<Index>(launch.budget / (4 * largest), 1, extents.c0);
  const Index most_leaves = most_slabs * piece.slab_size();

  Workspace workspace(launch);
  auto keys = take_sort_buffer<uint32_t>(workspace, most_leaves);
  auto rows = take_sort_buffer<uint32_t>(workspace, most_leaves);
  auto *const starts = workspace.take<uint32_t>(most_slabs * piece.keys_per_slab.value);
  T *const nodes = workspace.take<T>(most_leaves / (fan - 1) * pitch);
  for (; piece.first < extents.c0; piece.first += most_slabs) {
    const Index slabs = least(most_slabs, extents.c0 - piece.first);
    const Index leaves = slabs * piece.slab_size(), key_count = piece.keys_per_slab.value;
    SSMC_TRY(map(launch, {slabs, extents.c1, columns},
                 ListIndices<Where>{piece, where, keys.Current(), rows.Current()}));
    SSMC_TRY(radix_sort(launch, workspace, leaves, ceil_log2(slabs * key_count), keys, rows));
    SSMC_TRY(map(launch, {1, slabs, key_count}, FindStarts{piece, keys.Current(), starts}));
    const Tree<T, Width, Load> tree{rows.Current(), leaves, pitch, nodes, load};
    // No segment is longer than a line.
    for (int level = 1; extents.c1 >> (fan_bits * level) > 0; ++level)
      SSMC_TRY(map(launch, {1, leaves >> (fan_bits * level), payload},
                   BuildLevel<T, Width, Load>{piece, keys.Current(), level, tree}));
    SSMC_TRY(map(launch, {slabs, targets, extents.c2},
                 CombineSegment<T, Width, Load, Store>{piece, starts, tree, store}));
  }
  return nullptr;
}

} // namespace ssmc::cuda::segments
