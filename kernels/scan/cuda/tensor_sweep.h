// Takes a state through the tiles whose factors tensor_factors.h finds, by the formulas there. Its
// cotangent G goes through them in reverse, by their transposes:
//   dV = (I + T)^T (A^T dY + K G),   G = D G + Q^T dY + E^T dV.
//
// Layout     Shared memory has two tiles' records and values, one of them still loading. All
//            products are transposed, so that the sums of one are the left operand of the next.
// Ownership  A warp has 16 columns of the state in float32, as sums of `mma`, and needs no other
//            warp's. A block has 64 columns of a row.
// Cost       The records' and the values' bytes. An element of the state takes two multiply-adds on
//            tensor cores a step, and three with erase.
#pragma once

#include "scan/cuda/tensor_factors.h"

namespace ssmc::cuda::tensor {

/// Backward makes the last two passes, which store the state or its cotangent for each tile.
enum class Pass { Outputs, States, Cotangents };

/// 16 columns by 16 keys of a state, as the four 8 x 8 matrices of a left operand of `mma`.
struct alignas(16) Square {
  uint32_t words[4][warp_size];
};

/// sums += a b, where `b` is the transpose of the 16 x 16 values from this corner.
template <class X, int Rows, int Columns>
SSMC_INLINE void multiply_transposed(float (&first)[4], float (&second)[4], const uint32_t (&a)[4],
                                     const SharedMatrix<X, Rows, Columns> &b, int row, int column) {
  uint32_t x[4];
  b.template right<true>(x, row, column);
  mma<is_bfloat<X>>(first, a, x[0], x[1]);
  mma<is_bfloat<X>>(second, a, x[2], x[3]);
}

/// The value in the low half of `pair` for an even `i`, and otherwise that in the high half.
template <class X>
SSMC_INLINE float half_of(uint32_t pair, int i) {
  return widen(X{uint16_t(i % 2 == 0 ? pair : pair >> 16)});
}

template <class O, Pass Kind>
struct Sweep {
  using X = typename O::Feature;
  using Record = typename O::Record;
  using Place = matrix::Place;
  static constexpr bool reverse = Kind == Pass::Cotangents;
  static constexpr int threads = 128, warps = threads / warp_size, width = warps * side;
  static constexpr int squares = O::keys / side;
  struct Tile {
    SharedMatrix<X, Kind == Pass::States ? O::scores_at : O::rows, side> matrices;
    SharedMatrix<X, side, width> values;
    float decay[O::keys];
  };
  struct Shared {
    Tile tiles[2];
    float results[warps][side][side + 4]; ///< Each warp's, as [step][column].
  };
  static constexpr int resident = 2, shared_bytes = sizeof(Shared);

  Slab slab;
  matrix::Division division;
  O operands;
  const Record *records;
  Sequence<const X> values; ///< v, or dy.
  /// The state at the start. For Pass::States, each chunk starts from its own checkpoint in this.
  Sequence<const float> initial;
  Sequence<X> results; ///< y, Z or dv. The steps of Z count from the start of the slab.
  Sequence<float> last, checkpoints; ///< The data of `checkpoints` may be null.
  Square *tile_states;               ///< [row][tile][columns / 16][keys / 16]

  using State = float[2 * squares][4];
  using Sums = float[2][4];

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }
  /// The column, within the block's, and the key or step, of a lane's value i among tiles of sums.
  static SSMC_INLINE int down(int i) {
    return warp_index() * side + lane_index() / 4 + i / 2 % 2 * 8;
  }
  static SSMC_INLINE int along(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }

  SSMC_INLINE void operator()(Index block) const {
    const Place at = division.place(block, width);
    const Index tiles = ceil_div(at.end - at.first, side), keys = slab.shape.keys;
    const auto first_step = [&](Index done) {
      return at.first + (reverse ? tiles - 1 - done : done) * side;
    };
    fetch(at, first_step(0), shared().tiles[0]);
    State state = {};
    for_state(at, state, initial, Kind == Pass::States ? at.first_chunk * keys : 0,
              [](float &x, const float *from) { x = *from; });
    const auto store = [](float &x, float *to) { *to = x; };
    Index chunk = at.first_chunk;
#pragma unroll 1
    for (Index done = 0; done < tiles; ++done) {
      const Index t = first_step(done);
      if (Kind == Pass::Outputs && checkpoints.data && t == chunk * slab.shape.chunk)
        for_state(at, state, checkpoints, chunk++ * keys, store);
      wait_copies<0>();
      sync_block();
      if (done + 1 < tiles)
        fetch(at, first_step(done + 1), shared().tiles[(done + 1) % 2]);
      if (warp_index() * side < at.columns)
        run_tile(at, t, shared().tiles[done % 2], state);
    }
    if constexpr (Kind != Pass::States)
      for_state(at, state, last, 0, store);
  }

  /// Calls visit(element, its address) for this lane's part of the state whose first row is `top`.
  template <class T, class Visit>
  SSMC_INLINE void for_state(const Place &at, State &state, Sequence<T> memory, Index top,
                             Visit visit) const {
    const int key = not_hoisted(along(0)), left = int(slab.shape.keys) - key;
    T *line = address(memory, at.batch, at.head, top + key) + at.column + down(0);
#pragma unroll
    for (int j = 0; j < 2 * squares; ++j, line += 8 * memory.step)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (8 * j + i % 2 < left && down(i) < at.columns)
          visit(state[j][i], line + i % 2 * memory.step + i / 2 * 8);
  }

  SSMC_INLINE Index number_of(const Place &at, Index t) const {
    return at.row * slab.tiles.value + (t - slab.first) / side;
  }

  SSMC_INLINE void fetch(const Place &at, Index t, Tile &tile) const {
    const Record &record = records[number_of(at, t)];
    constexpr int rows = std::extent_v<decltype(tile.matrices.at)>;
    const int thread = not_hoisted(thread_index()), column = thread % 2 * 8;
#pragma unroll
    for (int top = 0; top < rows; top += threads / 2)
      if (const int row = top + thread / 2; row < rows)
        copy_async(&tile.matrices.at[row][column], &record.matrices[row][column], 16);
    if (4 * thread < O::keys)
      copy_async(tile.decay + 4 * thread, record.decay + 4 * thread, 16);
    fill<side, threads>(tile.values, address(values, at.batch, at.head, t) + at.column, values.step,
                        at.end - t, at.columns);
    commit_copies();
  }

  static SSMC_INLINE void round(uint32_t (&x)[4], const float (&first)[4],
                                const float (&second)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      x[i] = round_pair<is_bfloat<X>>(first[2 * i], first[2 * i + 1]);
      x[2 + i] = round_pair<is_bfloat<X>>(second[2 * i], second[2 * i + 1]);
    }
  }

  /// sums += x M^T in forward, and x M in reverse, for the matrix A or T that starts at `row`.
  static SSMC_INLINE void mix_steps(Sums &sums, const uint32_t (&x)[4], const Tile &tile, int row) {
    if constexpr (reverse)
      multiply_transposed(sums[0], sums[1], x, tile.matrices, row, 0);
    else
      multiply(sums, x, tile.matrices, row, 0);
  }

  SSMC_INLINE void run_tile(const Place &at, Index t, const Tile &tile, State &state) const {
    uint32_t given[4], written[4];
    tile.values.template left<true>(given, 0, warp_index() * side);
    Sums y = {}, z = {};
    if constexpr (reverse) {
      mix_steps(z, given, tile, O::scores_at);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        z[i / 4][i % 4] = half_of<X>(given[i / 2], i);
    }
    read_state(at, t, tile, state, y, z);
    round(written, z[0], z[1]);
    if constexpr (O::erases) {
      mix_steps(z, written, tile, O::solve_at);
      round(written, z[0], z[1]);
    }
    if constexpr (Kind == Pass::Outputs) {
      mix_steps(y, written, tile, O::scores_at);
      if (!are_finite(y))
        return run_steps(at, t, tile, state);
    }
    if constexpr (Kind != Pass::States || O::erases) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        put_result(along(i), i, (Kind == Pass::Outputs ? y : z)[i / 4][i % 4]);
      flush_results(at, t);
    }
#pragma unroll
    for (int j = 0; j < 2 * squares; j += 2) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const auto decay = load_as<Complex<float>>(tile.decay + 8 * j + along(i));
        state[j + i / 4][i % 4] *= decay.re;
        state[j + i / 4][i % 4 + 1] *= decay.im;
      }
      if constexpr (reverse)
        multiply_transposed(state[j], state[j + 1], given, tile.matrices, O::q_at + 8 * j, 0);
      if constexpr (!reverse || O::erases)
        multiply_transposed(state[j], state[j + 1], written, tile.matrices,
                            (reverse ? O::erase_at : O::k_at) + 8 * j, 0);
    }
  }

  /// Adds the state's part of y and of z, and in backward stores it as it is rounded for that.
  SSMC_INLINE void read_state(const Place &at, Index t, const Tile &tile, const State &state,
                              Sums &y, Sums &z) const {
    const Index strip =
        number_of(at, t) * ceil_div(slab.shape.values, side) + at.group * warps + warp_index();
#pragma unroll
    for (int j = 0; j < squares; ++j) {
      uint32_t x[4];
      round(x, state[2 * j], state[2 * j + 1]);
      if constexpr (Kind == Pass::Outputs) {
        multiply(y, x, tile.matrices, O::q_at + side * j, 0);
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          tile_states[strip * squares + j].words[i][lane_index()] = x[i];
      }
      if constexpr (reverse || O::erases)
        multiply(z, x, tile.matrices, (reverse ? O::k_at : O::erase_at) + side * j, 0);
    }
  }

  static SSMC_INLINE void put_result(int step, int i, float x) {
    store_as(&shared().results[warp_index()][step][down(i) % side], x);
  }

  SSMC_INLINE void flush_results(const Place &at, Index t) const {
    const int lane = not_hoisted(lane_index()), step = lane / 2, half = lane % 2 * 8;
    const int column = warp_index() * side + half;
    float x[8];
    sync_warp();
    load_vector(x, &shared().results[warp_index()][step][half]);
    X *line =
        address(results, at.batch, at.head, t + step - (Kind == Pass::States ? slab.first : 0));
    matrix::write_run(line + at.column + column, x, t + step < at.end ? at.columns - column : 0);
  }

  /// Whether the whole warp's outputs are finite. They are not if any operand or the state is not.
  static SSMC_INLINE bool are_finite(const Sums &y) {
    float zero = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      zero += y[i / 4][i % 4] * 0;
#pragma unroll
    for (int mask = 1; mask < warp_size; mask *= 2)
      zero += shuffle_xor(zero, mask);
    return zero == 0;
  }

  /// Runs a tile one step at a time. In the products, the zeros above a diagonal would turn a later
  /// NaN into an earlier one, and a decay of zero would not forget a state that is not finite.
  SSMC_INLINE void run_steps(const Place &at, Index first, const Tile &tile, State &state) const {
    const auto sum_over_lanes = [](float (&sums)[2]) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[i % 2] += shuffle_xor(sums[i % 2], 1 + i / 2);
    };
#pragma unroll 1
    for (int step = 0; step < side && first + step < at.end; ++step) {
      const auto line = [&](auto x) { return address(x, at.batch, at.head, first + step); };
      // Calls visit(element, which of the lane's two columns has it, its key, its decay).
      const auto for_elements = [&](auto visit) {
        const int lowest = not_hoisted(along(0)), keys = int(slab.shape.keys);
#pragma unroll
        for (int i = 0; i < 8 * squares; ++i)
          if (const int key = lowest + i / 4 * 8 + i % 2; key < keys)
            visit(state[i / 4][i % 4], i / 2 % 2, key, line(operands.decay)[O::for_head ? 0 : key]);
          else
            state[i / 4][i % 4] = 0;
      };
      float written[2] = {}, y[2] = {};
      if constexpr (O::erases) {
        for_elements([&](float x, int column, int key, float decay) {
          const float erase = widen(line(operands.erase)[key]);
          written[column] -= decay == 0 && erase == 0 ? 0 : erase * x;
        });
        sum_over_lanes(written);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i)
        written[i] += widen(load_as<X>(&tile.values.at[step][down(2 * i)]));
      for_elements([&](float &x, int column, int key, float decay) {
        x = (decay == 0 ? 0 : decay * x) + widen(line(operands.k)[key]) * written[column];
        y[column] += widen(line(operands.q)[key]) * x;
      });
      sum_over_lanes(y);
      if (lane_index() % 4 == 0) {
        put_result(step, 0, y[0]);
        put_result(step, 2, y[1]);
      }
    }
    flush_results(at, first);
  }
};

/// How the blocks of a sweep divide a slab. Only those that start from checkpoints divide its
/// steps.
template <class Kernel>
matrix::Division divide(const Slab &slab, bool by_chunks) {
  const Index first = slab.first / slab.shape.chunk, end = ceil_div(slab.end, slab.shape.chunk);
  return {slab.shape, ceil_div(slab.shape.values, Kernel::width), by_chunks ? end - first : 1,
          first, end};
}

} // namespace ssmc::cuda::tensor
