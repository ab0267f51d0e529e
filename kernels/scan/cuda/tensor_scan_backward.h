// tensor_scan_backward: the gradients of tensor_scan. For each slab of steps, from the last to the
// first, the factors are found again, and two sweeps leave each tile's state S, its cotangent G, Z
// and dV. The kernel here then has all tiles at once. The cotangents of a tile's factors are
//   dQ = dY S^T,   dE = dV S^T,   dK = Z G^T,   dD = sum of S * G,   dA = dY Z^T,   dL = dV Z^T,
// and it takes those back through the products of tensor_factors.h.
//
// Layout     Shared memory has 32 columns of S, G, dY, dV and Z at a time, and then the cotangents.
// Ownership  A block has a tile. A warp has 32 keys in the products, and then a thread has one.
// Cost       S and G are written and read once for each 16 steps, in 16 bits: half a byte for each
//            element and step. The last part takes about 70 instructions a key and step.
#pragma once

#include "scan/cuda/tensor_sweep.h"

namespace ssmc::cuda {
namespace tensor {

template <class O>
struct Gradients {
  using X = typename O::Feature;
  using Key = typename O::Key;
  static constexpr int threads = O::keys, warps = threads / warp_size, resident = 0;
  static constexpr int squares = O::keys / side, strips = 2, width = strips * side;
  struct Columns {
    Square states[strips * squares], cotangents[strips * squares];
    SharedMatrix<X, side, width> dy, dv, z;
  };
  /// All matrices are transposed.
  struct Cotangents {
    SharedMatrix<float, O::keys, side> q, k;
    SharedMatrix<float, O::erases ? O::keys : 1, side> erase;
    SharedMatrix<float, side, side> scores, solve;
    float decay[O::keys];
    float head_decay[warps][side];
  };
  union Shared {
    Columns columns;
    Cotangents cotangents;
  };
  static constexpr int shared_bytes = sizeof(Shared);

  Slab slab;
  O operands;
  const Square *states, *cotangents;
  Sequence<const X> dy, dv, z; ///< The steps of `z` count from the start of the slab.
  Sequence<X> dq, dk, derase;
  Sequence<float> ddecay;

  /// For each of the warp's two squares of keys, and then dA and dL.
  struct Sums {
    float q[2][2][4], k[2][2][4], erase[2][2][4], decay[2][2];
    float scores[2][4], solve[2][4];
  };

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }

  SSMC_INLINE void operator()(Index block) const {
    const Slab::Tile at = slab.tile(block);
    const Index all_strips = ceil_div(slab.shape.values, side);
    Sums sums{};
#pragma unroll 1
    for (Index strip = 0; strip < all_strips; strip += strips) {
      const int count = int(least<Index>(all_strips - strip, strips));
      fetch(at, (block * all_strips + strip) * squares, count * squares, strip * side);
      wait_copies<0>();
      sync_block();
#pragma unroll 1
      for (int i = 0; i < count; ++i)
        add_strip(sums, i);
      sync_block();
    }
    share(sums);
    sync_block();
    finish_key(at);
  }

  SSMC_INLINE void fetch(const Slab::Tile &at, Index first, int count, Index column) const {
    Columns &to = shared().columns;
    for (int j = warp_index(); j < count; j += warps) {
      const auto piece = [](auto &square) {
        return &square.words[lane_index() / 8][lane_index() % 8 * 4];
      };
      copy_async(piece(to.states[j]), piece(states[first + j]), 16);
      copy_async(piece(to.cotangents[j]), piece(cotangents[first + j]), 16);
    }
    const auto fill_from = [&](SharedMatrix<X, side, width> &matrix, Sequence<const X> x, Index t) {
      fill<side, threads>(matrix, address(x, at.batch, at.head, t) + column, x.step, at.steps,
                          slab.shape.values - column);
    };
    fill_from(to.dy, dy, at.first);
    fill_from(to.z, z, at.first - slab.first);
    if constexpr (O::erases)
      fill_from(to.dv, dv, at.first);
    commit_copies();
  }

  /// A square as a left operand whose rows are keys.
  static SSMC_INLINE void load_square(uint32_t (&x)[4], const Square &square) {
    const int quarter = lane_index() / 8;
    load_matrices<true>(x, &square.words[quarter % 2 * 2 + quarter / 2][lane_index() % 8 * 4]);
  }

  static SSMC_INLINE void add_strip(Sums &sums, int strip) {
    const Columns &from = shared().columns;
    const auto add = [&](float (&to)[2][4], const uint32_t (&x)[4], const auto &steps) {
      multiply_transposed(to[0], to[1], x, steps, 0, strip * side);
    };
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      uint32_t state[4], cotangent[4];
      load_square(state, from.states[strip * squares + 2 * warp_index() + j]);
      load_square(cotangent, from.cotangents[strip * squares + 2 * warp_index() + j]);
      add(sums.q[j], state, from.dy);
      add(sums.k[j], cotangent, from.z);
      if constexpr (O::erases)
        add(sums.erase[j], state, from.dv);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        sums.decay[j][i / 2 % 2] += half_of<X>(state[i / 2], i) * half_of<X>(cotangent[i / 2], i);
    }
    if (warp_index() == 0) {
      uint32_t written[4];
      from.z.left(written, 0, strip * side);
      add(sums.scores, written, from.dy);
      if constexpr (O::erases)
        add(sums.solve, written, from.dv);
    }
  }

  static SSMC_INLINE void share(const Sums &sums) {
    Cotangents &to = shared().cotangents;
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int key = (2 * warp_index() + j) * side;
      to.q.put(sums.q[j], key, 0);
      to.k.put(sums.k[j], key, 0);
      if constexpr (O::erases)
        to.erase.put(sums.erase[j], key, 0);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float part[1] = {sums.decay[j][i]};
        matrix::store_lane_sums<1, 4>(to.decay + key + 8 * i + lane_index() / 4, part);
      }
    }
    if (warp_index() == 0) {
      to.scores.put(sums.scores, 0, 0);
      to.solve.put(sums.solve, 0, 0);
    }
  }

  /// Follows something that is `given` at step `source` along the later steps, and back. It is read
  /// by q and by erase with the cotangents `read` and `erased`, and its cotangent at the end of the
  /// tile is `g`. Adds to `sums`, and returns the cotangent of `given`. The state is a source too,
  /// at step -1 and with a value of one.
  static SSMC_INLINE float follow(const Key &own, int source, float given, const float *read,
                                  const float *erased, float g, Key &sums) {
    float by_q[side], by_erase[side], before[side];
    load_vector(by_q, read);
    if constexpr (O::erases)
      load_vector(by_erase, erased);
    float x = given;
#pragma unroll
    for (int t = 0; t < side; ++t) {
      before[t] = x;
      if (t > source)
        x *= own.decay[t];
      if (t >= source)
        sums.q[t] += by_q[t] * x;
    }
#pragma unroll
    for (int t = side - 1; t >= 0; --t) {
      if (t >= source)
        g += own.q[t] * by_q[t];
      if (t > source) {
        sums.decay[t] += g * before[t];
        g *= own.decay[t];
        if constexpr (O::erases) {
          sums.erase[t] -= by_erase[t] * before[t];
          g -= own.erase[t] * by_erase[t];
        }
      }
    }
    return g;
  }

  SSMC_INLINE void finish_key(const Slab::Tile &at) const {
    Cotangents &from = shared().cotangents;
    const int key = thread_index(), steps = key < slab.shape.keys ? at.steps : 0;
    const Key own = operands.key_of(at, key, slab.shape.keys);
    Key sums{};
    follow(own, -1, 1, from.q.at[key], from.erase.at[O::erases ? key : 0],
           load_as<float>(from.decay + key), sums);
    load_vector(sums.k, from.k.at[key]);
#pragma unroll
    for (int s = 0; s < side; ++s)
      sums.k[s] = follow(own, s, own.k[s], from.scores.at[s], from.solve.at[s], sums.k[s], sums);

    const auto store = [&]<class T>(Sequence<T> to, const float (&x)[side]) {
      T *first = address(to, at.batch, at.head, at.first) + key;
#pragma unroll
      for (int t = 0; t < side; ++t)
        if (t < steps)
          first[t * to.step] = narrow<T>(x[t]);
    };
    store(dq, sums.q);
    store(dk, sums.k);
    if constexpr (O::erases)
      store(derase, sums.erase);
    if constexpr (O::for_head) {
      matrix::store_lane_sums<1, warp_size>(from.head_decay[warp_index()], sums.decay);
      sync_block();
      if (const int t = thread_index(); t < at.steps) {
        float sum = 0;
        for (const auto &part : from.head_decay)
          sum += load_as<float>(part + t);
        *address(ddecay, at.batch, at.head, at.first + t) = sum;
      }
    } else {
      store(ddecay, sums.decay);
    }
  }
};

} // namespace tensor

/// `Keys` and the chunk are as for tensor_scan.
template <Decay Mode, bool Erases, int Keys, class X>
Status tensor_scan_backward(const Launch &launch, MatrixScanShape shape, Sequence<const X> q,
                            Sequence<const X> k, Sequence<const X> v, Sequence<const float> decay,
                            Sequence<const X> erase, Sequence<const float> checkpoints,
                            Sequence<const X> dy, Sequence<const float> dlast, Sequence<X> dq,
                            Sequence<X> dk, Sequence<X> dv, Sequence<float> ddecay,
                            Sequence<X> derase, Sequence<float> dinitial) {
  using matrix::read_only;
  using tensor::side;
  using O = tensor::Operands<Mode, Erases, Keys, X>;
  using States = tensor::Sweep<O, tensor::Pass::States>;
  using Cotangents = tensor::Sweep<O, tensor::Pass::Cotangents>;
  const O operands{q, k, erase, decay};
  const Index strips = ceil_div(shape.values, side), squares = strips * (Keys / side);
  const Index pitch = Erases ? strips * side : 0;
  const Index steps = tensor::Slab::steps_within_budget(launch, shape,
                                                        Index(sizeof(typename O::Record) +
                                                              2 * squares * sizeof(tensor::Square) +
                                                              side * pitch * sizeof(X)));
  const tensor::Slab longest(shape, 0, steps);
  Workspace workspace(launch);
  auto *records = workspace.take<typename O::Record>(longest.count());
  auto *states = workspace.take<tensor::Square>(longest.count() * squares);
  auto *cotangents = workspace.take<tensor::Square>(longest.count() * squares);
  const Index each_head = longest.tiles.value * side * pitch;
  const Sequence<X> z{workspace.take<X>(longest.count() * side * pitch), shape.heads * each_head,
                      each_head, pitch};

  for (Index first = (shape.length - 1) / steps * steps; first >= 0; first -= steps) {
    const tensor::Slab slab(shape, first, steps);
    const matrix::Division chunks = tensor::divide<States>(slab, true);
    const matrix::Division whole = tensor::divide<Cotangents>(slab, false);
    SSMC_TRY(start(launch, slab.count(), tensor::Factorise<O>{slab, operands, records}));
    SSMC_TRY(start(launch, chunks.blocks(),
                   States{slab, chunks, operands, records, v, checkpoints, z, {}, {}, states}));
    const Sequence<const float> after = slab.end == shape.length ? dlast : read_only(dinitial);
    SSMC_TRY(
        start(launch, whole.blocks(),
              Cotangents{slab, whole, operands, records, dy, after, dv, dinitial, {}, cotangents}));
    // Without erase, each step writes its value.
    const Sequence<const X> written =
        Erases ? read_only(z) : Sequence<const X>{address(v, 0, 0, first), v.batch, v.head, v.step};
    SSMC_TRY(start(launch, slab.count(),
                   tensor::Gradients<O>{slab, operands, states, cotangents, dy, read_only(dv),
                                        written, dq, dk, derase, ddecay}));
  }
  return nullptr;
}

} // namespace ssmc::cuda
