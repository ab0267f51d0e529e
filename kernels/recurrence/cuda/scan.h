// scan: store(c0, c1, c2) takes load's values, combined, at (c0, i, c2) for i <= c1. It is not
// CUB's scan, whose floating-point sums differ from run to run.
//
// Layout     Neighbouring threads have neighbouring lines, and then neighbouring runs of them.
// Ownership  A block goes along a section of its lines, a run for each thread at a time, and
//            carries the totals. Lines that are too few to fill the chip are cut into sections,
//            whose totals a first launch leaves in the workspace.
// Cost       Load's bytes once, or twice if lines are cut; store's once.
#pragma once

#include "recurrence/cuda/sections.h"
#include "reduction/cuda/combine.h"

namespace ssmc::cuda {

template <class T, class Load, class Store>
struct Scan {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  static constexpr Combine how = Load::combine;
  static constexpr int threads = 256, resident = 0, shared_bytes = threads * sizeof(Total);
  static constexpr int width = 8;
  using Run = Values<T, 1, width>;

  Sections<threads, width> sections;
  Total *totals; ///< [line][section]
  bool only_totals;
  Load load;
  Store store;

  template <bool Stores, class Stage>
  static SSMC_INLINE void visit(const Stage &stage, Index left, Index c0, Index c1, Index c2,
                                Run &x) {
    if constexpr (Stage::inner == 1) {
      call<width>(stage, left, c0, c1, c2, x.in(), x.out());
    } else {
#pragma unroll
      for (int v = 0; v < width; ++v)
        if (v < left) {
          if constexpr (Stores)
            store_element(stage, c0, c1 + v, c2, x.at[0][v]);
          else
            x.at[0][v] = load_element<T>(stage, c0, c1 + v, c2);
        }
    }
  }

  SSMC_INLINE void operator()(Index block) const {
    const auto [lanes, rank, team, line, section, c0, c2, exists] = sections.place(block);
    Total carry = identity<how, Total>();
    if (!only_totals && section > 0) {
      for (Index earlier = rank; exists && earlier < section; earlier += team)
        carry = combine<how>(carry, totals[line * sections.count.value + earlier]);
      carry = scan_across<how, threads>(carry, lanes).total;
    }
    const Index stop = least((section + 1) * sections.length, sections.extents.c1);
    for (Index start = section * sections.length; start < stop; start += Index(team) * width) {
      const Index c1 = start + Index(rank) * width, left = exists ? stop - c1 : 0;
      Run x{};
      if (left > 0)
        visit<false>(load, left, c0, c1, c2, x);
      Total own = identity<how, Total>();
#pragma unroll
      for (int v = 0; v < width; ++v)
        own = v < left ? combine<how>(own, Total(x.at[0][v])) : own;
      if (only_totals) {
        carry = combine<how>(carry, own);
        continue;
      }
      const auto [before, total] = scan_across<how, threads>(own, lanes);
      Total running = combine<how>(carry, before);
      carry = combine<how>(carry, total);
#pragma unroll
      for (int v = 0; v < width; ++v) {
        running = combine<how>(running, Total(x.at[0][v]));
        x.at[0][v] = T(running);
      }
      if (left > 0)
        visit<true>(store, left, c0, c1, c2, x);
    }
    if (only_totals) {
      carry = scan_across<how, threads>(carry, lanes).total;
      if (exists && rank == 0)
        totals[line * sections.count.value + section] = carry;
    }
  }
};

template <class T, class Load, class Store>
Status scan(const Launch &launch, Extents extents, const Load &load, const Store &store) {
  using Kernel = Scan<T, Load, Store>;
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const auto sections = decltype(Kernel::sections)::plan(extents, multiprocessors);
  Kernel kernel{sections, nullptr, true, load, store};
  if (const Index count = sections.count.value; count > 1) {
    kernel.totals = Workspace(launch).take<typename Kernel::Total>(sections.lines() * count);
    SSMC_TRY(start(launch, sections.blocks(), kernel));
  }
  kernel.only_totals = false;
  return start(launch, sections.blocks(), kernel);
}

} // namespace ssmc::cuda
