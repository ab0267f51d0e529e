// What attention's kernels share on a GPU: tiles of rows in shared memory, and a warp's products on
// them. Half precision runs on tensor cores. Float32 runs on multiply-adds, in the same fragments
// (product/cuda/fragments.h), so one kernel serves both.
#pragma once

#include "common/attention.h"
#include "product/cuda/fragments.h"

namespace ssmc::cuda::attending {

constexpr float log2_e = 1.44269504F, nothing = -__builtin_inff();

/// The row, of a warp's sixteen, and the column of value `i` of tile `j` of a lane's sums.
SSMC_INLINE int row_of(int i) { return lane_index() / 4 + i / 2 * 8; }
SSMC_INLINE int column_of(int j, int i) { return 8 * j + lane_index() % 4 * 2 + i % 2; }

template <class In, int Rows, int Features>
struct Tile : SharedMatrix<In, Rows, Features> {
  /// Starts to copy `rows` of `features`, with zeros for the rest.
  template <int Threads>
  SSMC_INLINE void fetch(const In *from, Index step, Index rows, Index features) {
    fill<Rows, Threads>(*this, from, step, rows, features);
  }

  /// sums += a b^T, for the sixteen rows of `a` from `row`, where b is this tile.
  template <int Own>
  SSMC_INLINE void add_products(float (&sums)[Rows / 8][4], const Tile<In, Own, Features> &a,
                                int row) const {
    if constexpr (is_half<In>) {
      SSMC_UNROLL
      for (int k = 0; k < Features; k += 16) {
        uint32_t x[4];
        a.left(x, row, k);
        multiply<true>(sums, x, *this, k, 0);
      }
    } else {
#pragma unroll 2
      for (int k = 0; k < Features; k += 4) {
        float x[2][4];
        load_vector(x[0], &a.at[row + row_of(0)][k]);
        load_vector(x[1], &a.at[row + row_of(2)][k]);
        SSMC_UNROLL
        for (int j = 0; j < Rows / 4; ++j) {
          float y[4];
          load_vector(y, &this->at[column_of(j / 2, j)][k]);
          SSMC_UNROLL
          for (int i = 0; i < 8; ++i)
            sums[j / 2][j % 2 + i % 2 * 2] += x[i % 2][i / 2] * y[i / 2];
        }
      }
    }
  }

  /// sums += weights b, for the columns of this tile from `column`.
  template <int Tiles>
  SSMC_INLINE void add_weighted(float (&sums)[Tiles][4], const float (&weights)[Rows / 8][4],
                                int column) const {
    if constexpr (is_half<In>) {
      SSMC_UNROLL
      for (int j = 0; j < Rows / 8; j += 2) {
        uint32_t x[4];
        SSMC_UNROLL
        for (int i = 0; i < 4; ++i)
          x[i] = round_pair<is_bfloat<In>>(weights[j + i / 2][i % 2 * 2],
                                           weights[j + i / 2][i % 2 * 2 + 1]);
        multiply(sums, x, *this, 8 * j, column);
      }
    } else {
      // The four lanes that hold a row's weights pass them round.
#pragma unroll 1
      for (int turn = 0; turn < 4; ++turn) {
        SSMC_UNROLL
        for (int j = 0; j < Rows / 4; ++j) {
          const float upper = shuffle_xor(weights[j / 2][j % 2], turn);
          const float lower = shuffle_xor(weights[j / 2][j % 2 + 2], turn);
          const float *const from = &this->at[column_of(j / 2, j) ^ 2 * turn][column];
          SSMC_UNROLL
          for (int t = 0; t < Tiles; ++t) {
            float y[2];
            load_vector(y, from + column_of(t, 0));
            SSMC_UNROLL
            for (int i = 0; i < 4; ++i)
              sums[t][i] += (i < 2 ? upper : lower) * y[i % 2];
          }
        }
      }
    }
  }
};

/// Stores the upper or lower row of a lane's sums, up to `features`.
template <int Tiles, class In>
SSMC_INLINE void store_row(const float (&sums)[Tiles][4], int lower, float factor, In *to,
                           Index features) {
  SSMC_UNROLL
  for (int j = 0; j < Tiles; ++j)
    if (const int column = column_of(j, 0); column < features) {
      auto pair = write(clipped<2>(features - column), to + column);
      pair.set(0, sums[j][2 * lower] * factor);
      pair.set(1, sums[j][2 * lower + 1] * factor);
      pair.finish();
    }
}

/// A range of keys or of queries.
struct Span {
  int first = INT32_MAX, stop = 0;

  SSMC_INLINE bool holds(int place) const { return place >= first && place < stop; }
  SSMC_INLINE void cover(Span other) {
    if (other.first < other.stop)
      *this = {least(first, other.first), most(stop, other.stop)};
  }
  /// The least span that covers those of all the warp's lanes.
  SSMC_INLINE Span of_warp() const {
    Span all = *this;
    SSMC_UNROLL
    for (int mask = 1; mask < warp_size; mask *= 2)
      all.cover({shuffle_xor(all.first, mask), shuffle_xor(all.stop, mask)});
    return all;
  }
};

template <class In>
SSMC_INLINE Span keys_of(const Attending<In> &p, Index batch, Index head, Index query) {
  if (query >= p.shape.queries)
    return {};
  const int64_t *const bounds = address(p.bounds, batch, head, query);
  return {int(bounds[0]), int(bounds[1])};
}

/// The keys that any of `Count` queries has. Every warp finds the same.
template <int Count, class In>
SSMC_INLINE Span keys_of_block(const Attending<In> &p, Index batch, Index head, Index first) {
  Span all;
  SSMC_UNROLL
  for (int i = 0; i < Count; i += warp_size)
    all.cover(keys_of(p, batch, head, first + i + lane_index()));
  return all.of_warp();
}

/// Turns a product into a score, and gives its factor for dropout.
template <bool Biased, bool Drops, class Stage>
struct Scores {
  Stage stage;
  float scale;

  SSMC_INLINE float finish(float &score, bool counts, Index head, Index query, Index key) const {
    Values<float, 2, 1> given{{{0}, {1}}};
    if constexpr (Biased || Drops)
      if (counts)
        given = load_values<float, 2>(stage, 1, head, query, key);
    score = !counts ? nothing : Biased ? score * scale + given.at[0][0] : score * scale;
    return Drops ? given.at[1][0] : 1;
  }
};

/// e^(score - top). The difference comes first, since a mask may have put both near -1e38.
SSMC_INLINE float weight_of(float score, float top) { return fast_exp2((score - top) * log2_e); }

inline Status check_lengths(const AttentionShape &shape) {
  return most(shape.queries, shape.keys) > 1 << 30 ? "attention takes at most 2^30 steps" : nullptr;
}

} // namespace ssmc::cuda::attending
