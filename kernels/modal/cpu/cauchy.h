// store(0, row, l) takes, for each g, sum_n v[g, row, n] / (z[row, l] - w[row, n])^Power.
//
// Layout:    targets lie in the lanes, and a block of sources is on the stack. A few terms at a
//            time are summed in registers and then added to the totals, since gradients subtract
//            such sums from each other.
// Ownership: a thread has a contiguous range of (row, block of targets).
// Cost:      the stages' bytes; for each pair, one division, 8 operations, and 4 for each g.
#pragma once

#include "reduction/cpu/combine.h"
#include "support/cpu/parallel.h"

#include "common/cauchy.h"

namespace ssmc::cpu {
namespace poles {

constexpr int block = 128;

/// All arrays are [plane][block]. The first two planes of `sources` are w.
template <class T, int Power, int Planes>
[[gnu::noinline]] void add_block(const T *sources, int count, const T *z, int targets, T *totals) {
  for (int l = 0; l < targets; l += lanes<T>) {
    const Vector<T> re = load(z + l), im = load(z + block + l);
    for (int first = 0; first < count; first += cauchy_terms_at_once) {
      const Index last = min(count, first + cauchy_terms_at_once);
      Vector<T> sums[Planes] = {}, extremes = {};
      for (int n = first; n < last; ++n) {
        const Vector<T> x = re - sources[n], y = im - sources[block + n];
        const Vector<T> square = fma(x, x, y * y), inverse = 1 / square;
        extremes += square + inverse;
        add_cauchy_powers<T, Power>(sums, x * inverse, y * inverse, sources + 2 * block + n, block);
      }
      // Very large or small distances are rare, so only then is the group redone with scaling.
      if (!(fold_lanes<Combine::Sum, T>(extremes) < cauchy_large<T>)) [[unlikely]] {
        SSMC_UNROLL
        for (int k = 0; k < Planes; ++k)
          sums[k] = Vector<T>{};
        for (int n = first; n < last; ++n)
          add_cauchy_terms<T, Power>(sums, re - sources[n], im - sources[block + n],
                                     sources + 2 * block + n, block);
      }
      SSMC_UNROLL
      for (int k = 0; k < Planes; ++k)
        store(totals + k * block + l, load(totals + k * block + l) + sums[k]);
    }
  }
}

} // namespace poles

template <class T, int Power, class Sources, class Targets, class Store>
Status cauchy(const Launch &launch, CauchyShape shape, const Sources &sources,
              const Targets &targets, const Store &store) {
  using poles::block;
  constexpr int planes = Store::inputs;
  if (launch.measuring(0))
    return nullptr;
  const Index blocks = ceil_div(shape.targets, block), items = shape.rows * blocks;
  const int parts = count_parts(launch, shape.rows * shape.targets * shape.sources, items);
  parallel(launch, parts, [&](int part) {
    alignas(64) T z[2 * block] = {}, values[(2 + planes) * block], totals[planes * block];
    const Range own = share(items, part, parts);
    for (Index item = own.begin; item < own.end; ++item) {
      const Index row = item / blocks, first = item % blocks * block;
      const Run run{int(min(block, shape.targets - first))};
      targets(run, 0, row, first, Nothing{}, Give<T>{z, block});
      clear(totals, planes * block);
      for (Index n = 0; n < shape.sources; n += block) {
        const int count = int(min(block, shape.sources - n));
        if (shape.sources > block || item == own.begin || first == 0)
          sources(Run{count}, 0, row, n, Nothing{}, Give<T>{values, block});
        poles::add_block<T, Power, planes>(values, count, z, run.count, totals);
      }
      store(run, 0, row, first, Take<T>{totals, block}, Nothing{});
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
