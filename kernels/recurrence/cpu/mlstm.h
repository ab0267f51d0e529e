// What mlstm_states and mlstm_read share on the CPU. common/mlstm.h defines the weights and cuts.
#pragma once

#include "common/mlstm.h"
#include "product/cpu/tile.h"

namespace ssmc::cpu::mlstm {

using namespace ssmc::mlstm;

/// exp(x), or zero where that is so small that products with it would be subnormal, and slow.
template <class T>
SSMC_INLINE T weight(double exponent) {
  const T x = T(exponent), y = exp(x);
  return x < T(same<T, float> ? -80 : -680) ? T(0) : y;
}

/// The gates of one chunk.
template <bool Reverse>
struct Gates {
  Gates(MlstmShape shape, Allocator &memory)
      : pitch(shape.chunk), given(memory.take<double>(3 * pitch)) {}

  /// Loads a chunk's gates, and returns its number of steps.
  template <class Stage>
  int load(const Stage &stage, MlstmShape shape, Index row, Index chunk) {
    const auto at_cut = [&](Index cut) {
      double values[3];
      stage(Run{1}, 0, row, step_of_cut(shape, cut), Nothing{}, Give<double>{values, 1});
      return Reverse ? -values[1] : values[1];
    };
    before = at_cut(chunk + Reverse);
    after = at_cut(chunk + !Reverse);
    const Run steps{int(min(shape.chunk, shape.length - chunk * shape.chunk))};
    stage(steps, 0, row, chunk * shape.chunk, Nothing{}, Give<double>{given, pitch});
    return steps.count;
  }

  SSMC_INLINE double from(int s) const { return mlstm::from<Reverse>(given[s], given[pitch + s]); }
  SSMC_INLINE double to(int t) const { return mlstm::to<Reverse>(given[t], given[pitch + t]); }
  SSMC_INLINE double extra(int s) const { return given[2 * pitch + s]; }

  Index pitch;
  double *given;
  double before = 0, after = 0; ///< `from` at the cuts where the state enters and leaves.
};

template <class T>
[[gnu::noinline]] void copy_rows(const T *from, Index from_pitch, T *to, Index to_pitch, Index rows,
                                 Index columns) {
  for (Index r = 0; r < rows; ++r, from += from_pitch, to += to_pitch) {
    SSMC_EACH (v, Run{int(columns)})
      to[v] = from[v];
  }
}

/// Calls work(worker, item) for each item. A thread has a range of items and one `Worker`, whose
/// memory is zeroed first so that its padding holds no slow subnormal numbers.
template <class Worker, class Work>
Status each_item(const Launch &launch, MlstmShape shape, Index items, const Work &work) {
  const Index elements = shape.batch * shape.heads * shape.length * (shape.depth + shape.width);
  const int parts = count_parts(launch, elements, items);
  Allocator each{nullptr};
  (void)Worker(shape, each);
  if (launch.measuring(parts * each.used))
    return nullptr;
  parallel(launch, parts, [&](int part) {
    Allocator memory{static_cast<char *>(launch.workspace) + part * each.used};
    clear(memory.start, each.used);
    Worker worker(shape, memory);
    const Range own = share(items, part, parts);
    for (Index item = own.begin; item < own.end; ++item)
      work(worker, item);
  });
  return nullptr;
}

} // namespace ssmc::cpu::mlstm
