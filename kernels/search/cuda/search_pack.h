// The operands of a search, rounded for the tensor cores. Each line is divided by its largest
// magnitude first, so that float16 loses at most 2^-11 of its length whatever its scale.
//
// Layout     [batch][line][depth], with the depth padded to whole 16-byte chunks.
// Ownership  A warp has one line, and reads it twice.
#pragma once

#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <class T>
struct alignas(2 * sizeof(T)) LineSize {
  T scale, length;
};

template <class T>
struct PackedLines {
  Index count, pitch; ///< The lines of one element of the batch, and the elements of a line.
  Half *data;
  LineSize<T> *sizes;

  PackedLines(Workspace &workspace, Index batch, Index count, Index depth)
      : count(count), pitch(ceil_div(depth, 8) * 8),
        data(workspace.take<Half>(batch * count * pitch)),
        sizes(workspace.take<LineSize<T>>(batch * count)) {}

  Matrix<const Half> as_rows() const { return {data, count * pitch, 0, 0, pitch, 1}; }
  Matrix<const Half> as_columns() const { return {data, count * pitch, 0, 0, 1, pitch}; }
};

template <class T, class Stage>
struct PackLines {
  static constexpr int threads = 128, resident = 0, shared_bytes = 0, warps = threads / warp_size;
  Index total, depth;
  Divisor lines;
  PackedLines<T> packed;
  Stage stage;

  SSMC_INLINE void operator()(Index block) const {
    const Index number = block * warps + warp_index();
    if (number >= total)
      return;
    const auto [batch, line] = lines.divide(number);
    T scale = 0;
    for (Index k = 4 * lane_index(); k < depth; k += 4 * warp_size) {
      const auto x = load_values<T, 1, 4>(stage, depth - k, batch, line, k);
#pragma unroll
      for (const T value : x.at[0])
        scale = maximum(scale, ssmc::abs(value));
    }
    scale = across_warp<Combine::Max>(scale);

    float squares = 0;
    for (Index k = 4 * lane_index(); k < packed.pitch; k += 4 * warp_size) {
      const auto x = load_values<T, 1, 4>(stage, depth - k, batch, line, k);
      float unit[4];
#pragma unroll
      for (int v = 0; v < 4; ++v) {
        unit[v] = scale == 0 ? 0 : float(x.at[0][v] / scale);
        squares += unit[v] * unit[v];
      }
      store_as(packed.data + number * packed.pitch + k,
               Vector<uint32_t, 2>{round_pair<false>(unit[0], unit[1]),
                                   round_pair<false>(unit[2], unit[3])});
    }
    squares = across_warp<Combine::Sum>(squares);
    if (lane_index() == 0)
      packed.sizes[number] = {scale, scale * T(ssmc::sqrt(squares))};
  }
};

template <class T, class Stage>
Status pack_lines(const Launch &launch, Index batch, Index depth, const PackedLines<T> &packed,
                  const Stage &stage) {
  using Kernel = PackLines<T, Stage>;
  return start(launch, ceil_div(batch * packed.count, Kernel::warps),
               Kernel{batch * packed.count, depth, packed.count, packed, stage});
}

} // namespace ssmc::cuda
