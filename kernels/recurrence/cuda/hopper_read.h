// hopper_read: read_rows.h for sm_90a.
//
// Layout     A step has 64 features of a, with those of the state or of b, and a tile's last step
//            also has c. The copy engine fills one step while the step before is multiplied. a and
//            the scores stay in registers. The rows of y then take the steps' place.
// Ownership  A warp has one strip. Two warpgroups have half of the features each, and both compute
//            all the scores, which spares them an exchange. For 64 features there is one.
#pragma once

#include "recurrence/cuda/read_rows.h"
#include "recurrence/cuda/sequence_boxes.h"

namespace ssmc::cuda {
namespace mlstm {

/// Boxes side by side, as one matrix.
template <class In, int Count>
struct BoxRow : FragmentLoads<BoxRow<In, Count>> {
  Box<In> boxes[Count];

  SSMC_INLINE const In *place(unsigned row, unsigned column) const {
    return boxes[column / side].place(row, column % side);
  }
};

template <bool Keys, bool Reverse, int Width, class In, class... Stages>
struct HopperRead : ReadRows<Keys, Reverse, Width, In, Stages...> {
  using Rows = ReadRows<Keys, Reverse, Width, In, Stages...>;
  using Rows::shape, Rows::sums_ones;
  using typename Rows::Place;
  static constexpr int boxes = Width / side, groups = least(boxes, 2), columns = Width / groups;
  static constexpr int deepest = 512;
  struct Slot {
    Box<In> a, b;
    BoxRow<In, boxes> wide;
  };
  struct Shared {
    union {
      Slot slots[2];
      SharedMatrix<float, side, Width> rows;
    };
    SharedMatrix<In, side, side> scores[groups]; ///< Only for values that are not finite.
    Step targets[side], sources[2][side];
    alignas(8) float normaliser[sums_ones ? deepest : 1];
    StepSums sums;
    Arrivals<2> arrivals;
  };
  static constexpr int threads = 128 * groups, resident = Width == 64 ? 3 : 1;
  static constexpr int shared_bytes = bytes_of_boxes<Shared>;

  SequenceBoxes<In> a, b, c, state;

  using Operand = uint32_t[4][4];
  using Outputs = float[columns / 8][4];

  static SSMC_INLINE Shared &shared() { return shared_boxes<Shared>(); }
  static SSMC_INLINE Slot &slot(unsigned step) { return shared().slots[step % 2]; }
  SSMC_INLINE int slabs() const { return int(ceil_div(shape.depth, side)); }

  SSMC_INLINE void operator()(Index block) const {
    const Place at = this->locate(block, shared().targets);
    const int group = warpgroup_index();
    const Strip strip{warp_index() % 4 * 16, group * columns};
    shared().arrivals.init();
    fetch(at, 0);
    for (int k = thread_index(); sums_ones && k < slabs() * side; k += threads)
      store_as(shared().normaliser + k,
               k < shape.depth ? widen(this->state_row(at, shape.width)[k]) : 0.0F);

    Outputs y = {};
    float ones[2] = {};
    read_state(at, strip, y, ones);
    if constexpr (Keys)
      this->share_products(at, y, strip, shared().sums[0][group]);
#pragma unroll 1
    for (int tile = 0; tile < at.sources; ++tile)
      read_tile(at, tile, strip, y, ones);

#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      Rows::share_sum(shared().sums[0][group] + strip.step(2 * row), ones[row]);
    if constexpr (Keys)
      this->share_products(at, y, strip, shared().sums[1][group]);
    sync_block();
    shared().rows.put(y, strip.top, strip.left);
    sync_block();
    this->template finish_rows<threads, Keys ? groups : 1>(at, 0, shared().rows, shared().sums);
  }

  /// The state's slabs come first, and then those of each tile of sources.
  SSMC_INLINE void fetch(const Place &at, int step) const {
    const int tile = step / slabs() - 1, feature = step % slabs() * side;
    if (tile >= at.sources)
      return;
    const Index source = at.first_source + Index(tile) * side;
    const auto cut = [&](const SequenceBoxes<In> &x, Box<In> &box, Index row, Index column) {
      x.template fetch<threads>(box, shared().arrivals.of(step),
                                {column, row, at.cut, at.head, at.batch});
    };
    cut(a, slot(step).a, at.first, feature);
    if (tile >= 0)
      cut(b, slot(step).b, source, feature);
    if (tile < 0 || feature + side >= shape.depth) {
#pragma unroll 1
      for (int i = 0; i < boxes; ++i) {
        const bool is_tall = tile < 0 && !Keys;
        const Index row = is_tall ? i * side : tile < 0 ? feature : source;
        cut(tile < 0 ? state : c, slot(step).wide.boxes[i], row, is_tall ? feature : i * side);
      }
      if (tile >= 0)
        this->template describe_steps<false>(shared().sources[step % 2], at, source, 0);
    }
    shared().arrivals.close(step);
  }

  /// Waits for a step, starts the next, and loads this warp's rows of a.
  SSMC_INLINE void begin(const Place &at, int step, Strip strip, Operand &x) const {
    sync_block();
    fetch(at, step + 1);
    shared().arrivals.await(step);
#pragma unroll
    for (int k = 0; k < 4; ++k)
      slot(step).a.left(x[k], strip.top, 16 * k);
  }

  SSMC_INLINE void read_state(const Place &at, Strip strip, Outputs &y, float (&ones)[2]) const {
#pragma unroll 1
    for (int step = 0; step < slabs(); ++step) {
      Operand x;
      begin(at, step, strip, x);
#pragma unroll
      for (int i = 0; sums_ones && i < 16; ++i) {
        const auto n = load_as<Complex<float>>(shared().normaliser + step * side + i / 2 * 8 +
                                               lane_index() % 4 * 2);
        const uint32_t pair = x[i / 4][i % 4];
        ones[i % 2] += widen(In{uint16_t(pair)}) * n.re + widen(In{uint16_t(pair >> 16)}) * n.im;
      }
      add_products<Keys>(y, x, slot(step).wide.boxes + strip.left / side);
    }
    this->carry(at, y, strip, shared().targets);
#pragma unroll
    for (int row = 0; sums_ones && row < 2; ++row)
      ones[row] *= load_as<Step>(shared().targets + strip.step(2 * row)).carried;
  }

  SSMC_INLINE void read_tile(const Place &at, int tile, Strip strip, Outputs &y,
                             float (&ones)[2]) const {
    const Index source = at.first_source + Index(tile) * side;
    const int last = (tile + 2) * slabs() - 1;
    float scores[side / 8][4] = {};
    Operand x;
#pragma unroll 1
    for (int step = last + 1 - slabs(); step <= last; ++step) {
      begin(at, step, strip, x);
      add_products<false>(scores, x, &slot(step).b);
    }
    this->weigh(at, source, scores, {strip.top, 0}, shared().targets, shared().sources[last % 2],
                ones);
    const BoxRow<In, boxes> &values = slot(last).wide;
    if (source == at.first && !Rows::template are_finite<columns>(values, strip.left)) {
      SharedMatrix<In, side, side> &rounded = shared().scores[strip.left / columns];
      rounded.put(scores, strip.top, 0);
      sync_warp();
      return this->add_by_steps(at, y, strip, rounded, values);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i)
      x[i / 4][i % 4] =
          round_pair<is_bfloat<In>>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    add_products<true>(y, x, values.boxes + strip.left / side);
  }
};

} // namespace mlstm

/// See mlstm_read. `shape.depth` is at most 512.
template <bool Keys, bool Reverse, int Width, class In, class Gates, class Finish, class... Phases>
Status hopper_read(const Launch &launch, MlstmShape shape, Sequence<const In> a,
                   Sequence<const In> b, Sequence<const In> c, Sequence<const In> own,
                   Sequence<const In> states, const Gates &gates, const Finish &finish,
                   const Phases &...phases) {
  mlstm::HopperRead<Keys, Reverse, Width, In, Gates, Finish, Phases...> kernel{
      {shape, own, states, gates, finish, phases...}, {}, {}, {}, {}};
  SSMC_TRY(kernel.a.of_steps(launch, shape, a, shape.depth));
  SSMC_TRY(kernel.b.of_steps(launch, shape, b, shape.depth));
  SSMC_TRY(kernel.c.of_steps(launch, shape, c, shape.width));
  SSMC_TRY(kernel.state.of_states(launch, shape, states, Keys ? shape.depth : shape.width,
                                  Keys ? shape.width : shape.depth));
  return start(launch, kernel.blocks(), kernel);
}

} // namespace ssmc::cuda
