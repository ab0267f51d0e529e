// mlstm_read: read_rows.h by `mma.sync`.
//
// Layout     Shared memory has 64 features of a and of b at a time. The rounded scores take b's
//            place. One more area holds in turn the state's slabs, the tiles of c, and rows of y.
// Ownership  A warp has two strips, with a quarter of the features.
#pragma once

#include "recurrence/cuda/read_rows.h"

namespace ssmc::cuda {
namespace mlstm {

template <bool Keys, bool Reverse, int Width, class In, class... Stages>
struct Read : ReadRows<Keys, Reverse, Width, In, Stages...> {
  using Rows = ReadRows<Keys, Reverse, Width, In, Stages...>;
  using Rows::shape, Rows::sums_ones;
  using typename Rows::Place;
  static constexpr int tiles = Width / 32;
  struct Shared {
    union {
      SharedMatrix<In, side, Width> wide;
      SharedMatrix<In, Width, side> tall;
      SharedMatrix<float, side / 2, Width> rows;
    };
    SharedMatrix<In, side, side> a, b;
    Step targets[side], sources[side];
    StepSums sums;
  };
  static constexpr int threads = mlstm::threads, resident = Width <= 128 ? 2 : 1;
  static constexpr int shared_bytes = sizeof(Shared);

  Sequence<const In> a, b, c;

  struct Sums {
    float y[2][tiles][4];
    float ones[2]; ///< A share of the sums of two rows of the scores.
  };

  static SSMC_INLINE Shared &shared() { return *shared_memory<Shared>(); }
  static SSMC_INLINE Strip y_strip(int half) {
    return {half * 32 + warp_index() % 2 * 16, warp_index() / 2 * (Width / 4)};
  }
  static SSMC_INLINE Strip scores_strip() { return {warp_index() % 4 * 16, warp_index() / 4 * 32}; }

  SSMC_INLINE void operator()(Index block) const {
    const Place at = this->locate(block, shared().targets);
    Sums sums{};
    read_state(at, sums);
#pragma unroll 1
    for (int tile = 0; tile < at.sources; ++tile)
      read_tile(at, at.first_source + Index(tile) * side, sums);
    finish_halves(at, sums);
  }

  SSMC_INLINE void fill_features(SharedMatrix<In, side, side> &to, Sequence<const In> x,
                                 const Place &at, Index first, int feature) const {
    fill<side>(to, address(x, at.batch, at.head, first) + feature, x.step, shape.length - first,
               shape.depth - feature);
  }

  /// y += left right, over the first `depth` of at most 64 terms.
  template <bool Transposed, class Right>
  static SSMC_INLINE void add_product(Sums &sums, const SharedMatrix<In, side, side> &left,
                                      const Right &right, Index depth) {
#pragma unroll 1
    for (int k = 0; k < least<Index>(depth, side); k += 16) {
      uint32_t x[2][4], z[4];
      left.left(x[0], y_strip(0).top, k);
      left.left(x[1], y_strip(1).top, k);
#pragma unroll
      for (int j = 0; j < tiles; j += 2) {
        const int column = y_strip(0).left + 8 * j;
        right.template right<Transposed>(z, Transposed ? column : k, Transposed ? k : column);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma<is_bfloat<In>>(sums.y[i / 2][j + i % 2], x[i / 2], z[i % 2 * 2], z[i % 2 * 2 + 1]);
      }
    }
  }

  /// scores += a b^T, for this warp's rows of a and the rows of b from `first`.
  template <int Tiles>
  static SSMC_INLINE void add_scores(float (&scores)[Tiles][4], int first, Index depth) {
#pragma unroll 1
    for (int k = 0; k < least<Index>(depth, side); k += 16) {
      uint32_t x[4];
      shared().a.left(x, scores_strip().top, k);
      multiply<true>(scores, x, shared().b, k, first);
    }
  }

  SSMC_INLINE void share_halves(const Place &at, Sums &sums, int which) const {
#pragma unroll
    for (int half = 0; Keys && half < 2; ++half)
      this->share_products(at, sums.y[half], y_strip(half), shared().sums[which][warp_index() / 2]);
  }

  SSMC_INLINE void read_state(const Place &at, Sums &sums) const {
    const Index stride = this->states.step;
    float ones[2][4] = {};
#pragma unroll 1
    for (int feature = 0; feature < shape.depth; feature += side) {
      const Index left = shape.depth - feature;
      sync_block();
      fill_features(shared().a, a, at, at.first, feature);
      if constexpr (Keys)
        fill<side>(shared().wide, this->state_row(at, feature), stride, left, shape.width);
      else
        fill<Width>(shared().tall, this->state_row(at, 0) + feature, stride, shape.width, left);
      if constexpr (sums_ones)
        fill<16>(shared().b, this->state_row(at, shape.width) + feature, 0, 1, left);
      commit_copies();
      wait_copies<0>();
      sync_block();
      if constexpr (Keys)
        add_product<false>(sums, shared().a, shared().wide, left);
      else
        add_product<true>(sums, shared().a, shared().tall, left);
      if (sums_ones && scores_strip().left == 0)
        add_scores(ones, 0, left);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      this->carry(at, sums.y[half], y_strip(half), shared().targets);
    share_halves(at, sums, 0);
#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      sums.ones[row] =
          lane_index() % 4 != 0
              ? 0
              : ones[0][2 * row] *
                    load_as<Step>(shared().targets + scores_strip().step(2 * row)).carried;
  }

  SSMC_INLINE void read_tile(const Place &at, Index source, Sums &sums) const {
    float scores[4][4] = {};
#pragma unroll 1
    for (int feature = 0; feature < shape.depth; feature += side) {
      sync_block();
      if (shape.depth > side)
        fill_features(shared().a, a, at, at.first, feature);
      fill_features(shared().b, b, at, source, feature);
      commit_copies();
      if (feature + side >= shape.depth) {
        fill<side>(shared().wide, address(c, at.batch, at.head, source), c.step,
                   shape.length - source, shape.width);
        this->template describe_steps<false>(shared().sources, at, source, 0);
      }
      commit_copies();
      wait_copies<1>();
      sync_block();
      add_scores(scores, scores_strip().left, shape.depth - feature);
    }
    this->weigh(at, source, scores, scores_strip(), shared().targets, shared().sources, sums.ones);
    sync_block();
    shared().b.put(scores, scores_strip().top, scores_strip().left);
    wait_copies<0>();
    sync_block();
    if (source != at.first || Rows::template are_finite<Width / 4>(shared().wide, y_strip(0).left))
      return add_product<false>(sums, shared().b, shared().wide, this->steps_from(source));
#pragma unroll
    for (int half = 0; half < 2; ++half)
      this->add_by_steps(at, sums.y[half], y_strip(half), shared().b, shared().wide);
  }

  SSMC_INLINE void finish_halves(const Place &at, Sums &sums) const {
#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      Rows::share_sum(shared().sums[0][warp_index() / 4] + scores_strip().step(2 * row),
                      sums.ones[row]);
    share_halves(at, sums, 1);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      sync_block();
      shared().rows.put(sums.y[0], y_strip(0).top, y_strip(0).left);
#pragma unroll
      for (int i = 0; i < 4 * tiles; ++i)
        sums.y[0][i / 4][i % 4] = sums.y[1][i / 4][i % 4];
      sync_block();
      this->template finish_rows<threads, Keys ? 4 : 2>(at, half * 32, shared().rows,
                                                        shared().sums);
    }
  }
};

} // namespace mlstm

/// A chunk is a multiple of 64 steps. `Width` is a power of two from 64 to 512, and >= shape.width.
template <bool Keys, bool Reverse, int Width, class In, class Gates, class Finish, class... Phases>
Status mlstm_read(const Launch &launch, MlstmShape shape, Sequence<const In> a,
                  Sequence<const In> b, Sequence<const In> c, Sequence<const In> own,
                  Sequence<const In> states, const Gates &gates, const Finish &finish,
                  const Phases &...phases) {
  const mlstm::Read<Keys, Reverse, Width, In, Gates, Finish, Phases...> kernel{
      {shape, own, states, gates, finish, phases...}, a, b, c};
  return start(launch, kernel.blocks(), kernel);
}

} // namespace ssmc::cuda
