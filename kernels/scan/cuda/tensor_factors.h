// The matrix scan in tiles of 16 steps. With S the state before a tile, and a row for each step,
//   Z = (I + T) (V + E S),   Y = Q S + A Z,   S' = D S + K^T Z,
// where Z holds what each step writes, v - erase^T S. This kernel finds the factors. For one key,
// let x[t][s] = k[s] d[s + 1] ... d[t] and p[t] = d[0] ... d[t]. Then
//   Q[t] = q[t] p[t],   E[t] = -erase[t] p[t - 1],   K[s] = x[15][s],   D = p[15],
// and, summed over the keys,
//   A[t][s] = q[t] x[t][s],   L[t][s] = -erase[t] x[t - 1][s],   I + T = (I - L)^-1.
// These are all products, with no logarithm and no quotient, so they hold for any decay.
//
// Layout     A tile's factors are one record in the workspace: the transposed matrices, rounded to
//            16 bits and stacked, and then D.
// Ownership  A block has a tile, and a thread one key with its 16 steps in registers.
// Cost       The bytes of q, k and erase, twice. About 60 instructions a key and step, and twice
//            that with erase.
#pragma once

#include "product/cuda/fragments.h"
#include "scan/cuda/matrix_steps.h"

namespace ssmc::cuda::tensor {

constexpr int side = 16;

/// The tiles of the steps from `first` up to `end`, which the workspace holds at one time.
struct Slab {
  MatrixScanShape shape;
  Index first, end;
  Divisor tiles, heads;

  Slab(MatrixScanShape shape, Index first, Index steps)
      : shape(shape), first(first), end(least(first + steps, shape.length)),
        tiles(ceil_div(end - first, side)), heads(shape.heads) {}

  /// The steps of a slab: whole chunks, whose tiles take `bytes` each. Every slab costs a few
  /// launches and a pass over the state, so it may take several times the usual budget.
  static Index steps_within_budget(const Launch &launch, MatrixScanShape shape, Index bytes) {
    const Index chunks = ceil_div(shape.length, shape.chunk);
    const Index chunk_bytes = shape.batch * shape.heads * (shape.chunk / side) * bytes;
    const Index slabs = ceil_div(chunks, most<Index>(4 * launch.budget / chunk_bytes, 1));
    return ceil_div(chunks, slabs) * shape.chunk;
  }

  Index count() const { return shape.batch * shape.heads * tiles.value; }

  struct Tile {
    Index batch, head, first;
    int steps;
  };
  SSMC_INLINE Tile tile(Index number) const {
    const auto [row, place] = tiles.divide(number);
    const auto [batch, head] = heads.divide(row);
    const Index t = first + place * side;
    return {batch, head, t, int(least<Index>(end - t, side))};
  }
};

template <Decay Mode, bool Erases, int Keys, class X>
struct Operands {
  static_assert(is_half<X> && Mode != Decay::Rates && Keys >= warp_size);
  using Feature = X;
  static constexpr bool erases = Erases, for_head = Mode == Decay::Head;
  static constexpr int keys = Keys;

  /// The first row of each matrix in a record. Those that only the outputs need come last.
  static constexpr int k_at = 0, erase_at = Keys, solve_at = 2 * Keys;
  static constexpr int scores_at = Erases ? solve_at + side : Keys, q_at = scores_at + side;
  static constexpr int rows = q_at + Keys;
  struct alignas(16) Record {
    X matrices[rows][side];
    float decay[Keys];
  };

  Sequence<const X> q, k, erase;
  Sequence<const float> decay;

  /// One key in a tile. The steps after the last change nothing.
  struct Key {
    float q[side], k[side], erase[side], decay[side];
  };

  SSMC_INLINE Key key_of(const Slab::Tile &at, int key, Index count) const {
    const auto load = [&](float (&to)[side], auto from, int feature, float padding) {
      const auto *first = address(from, at.batch, at.head, at.first) + feature;
      const int steps = key < count ? at.steps : 0;
#pragma unroll
      for (int t = 0; t < side; ++t)
        to[t] = t < steps ? widen(first[t * from.step]) : padding;
    };
    Key made{};
    load(made.q, q, key, 0);
    load(made.k, k, key, 0);
    load(made.decay, decay, for_head ? 0 : key, 1);
    if constexpr (Erases)
      load(made.erase, erase, key, 0);
    return made;
  }
};

template <class O>
struct Factorise {
  using X = typename O::Feature;
  static constexpr int threads = O::keys, warps = threads / warp_size, resident = 0;
  struct alignas(16) Shared {
    float parts[warps][1 + O::erases][side][side]; ///< Each warp's share of A and of L.
  };
  static constexpr int shared_bytes = sizeof(Shared);

  Slab slab;
  O operands;
  typename O::Record *records;

  static SSMC_INLINE void store_row(X (&row)[side], const float (&x)[side]) {
    uint32_t words[side / 2];
#pragma unroll
    for (int i = 0; i < side / 2; ++i)
      words[i] = round_pair<is_bfloat<X>>(x[2 * i], x[2 * i + 1]);
    store_vector(reinterpret_cast<uint32_t *>(row), words);
  }

  /// Sums the first `Count` of factor * x over the warp's keys.
  template <int Count>
  static SSMC_INLINE void share_row(int matrix, int t, float factor, const float (&x)[side]) {
    float products[Count];
#pragma unroll
    for (int s = 0; s < Count; ++s)
      products[s] = factor * x[s];
    matrix::store_lane_sums<1, warp_size>(shared_memory<Shared>()->parts[warp_index()][matrix][t],
                                          products);
  }

  static SSMC_INLINE void share_triangle_row(int matrix, int t, float factor,
                                             const float (&x)[side]) {
    if (t < side / 2)
      share_row<side / 2>(matrix, t, factor, x);
    else
      share_row<side>(matrix, t, factor, x);
  }

  SSMC_INLINE void operator()(Index block) const {
    const int key = thread_index();
    auto own = operands.key_of(slab.tile(block), key, slab.shape.keys);
    float x[side] = {}, product = 1;
#pragma unroll
    for (int t = 0; t < side; ++t) {
      if constexpr (O::erases) {
        share_triangle_row(1, t, -own.erase[t], x);
        own.erase[t] *= -product;
      }
#pragma unroll
      for (int s = 0; s < t; ++s)
        x[s] *= own.decay[t];
      x[t] = own.k[t];
      product *= own.decay[t];
      share_triangle_row(0, t, own.q[t], x);
      own.q[t] *= product;
    }
    auto &record = records[block];
    store_row(record.matrices[O::k_at + key], x);
    store_row(record.matrices[O::q_at + key], own.q);
    if constexpr (O::erases)
      store_row(record.matrices[O::erase_at + key], own.erase);
    record.decay[key] = product;
    sync_block();
    if (warp_index() == 0)
      finish_squares(record);
  }

  /// Half of the lanes have a column of A each, and the others one of L, and then of T.
  static SSMC_INLINE void finish_squares(typename O::Record &record) {
    auto &parts = shared_memory<Shared>()->parts;
    const int which = lane_index() / side, s = lane_index() % side;
    if (!O::erases && which == 1)
      return;
    float column[side] = {};
#pragma unroll
    for (int t = 0; t < side; ++t) {
      for (int warp = 0; warp < warps && s <= t; ++warp)
        column[t] += load_as<float>(&parts[warp][which][t][s]);
      store_as(&parts[0][which][t][s], column[t]);
    }
    if constexpr (O::erases) {
      sync_warp();
      // T = L + L T, by forward substitution.
#pragma unroll
      for (int t = 1; t < side; ++t) {
        float row[side], sum = 0;
        load_vector(row, parts[0][1][t]);
#pragma unroll
        for (int r = 0; r < t; ++r)
          sum += row[r] * column[r];
        column[t] += which == 1 ? sum : 0;
      }
    }
    store_row(record.matrices[(which == 1 ? O::solve_at : O::scores_at) + s], column);
  }
};

} // namespace ssmc::cuda::tensor
