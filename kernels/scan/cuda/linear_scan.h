// linear_scan: h[t] = a[t] h[t - 1] + b[t] along c1, or with Reverse from its last index to its
// first. initial(c0, 0, c2) gives h[-1], load gives a and then b, and store takes h[t], or with
// Exclusive h[t - 1]. A number has `Parts` values: its real part, and then any imaginary part.
//
// Layout     Neighbouring threads have neighbouring lines, and then neighbouring runs of them.
// Ownership  A thread joins the steps of its run into one. The block scans those, which gives each
//            thread the state before its run, and it takes the steps again from there. Lines that
//            are too few to fill the chip are cut into sections, which a first launch joins.
// Cost       Load's bytes once, or twice if lines are cut; store's once. Nothing is divided.
#pragma once

#include "recurrence/cuda/sections.h"
#include "reduction/cuda/combine.h"

#include "common/linear_scan.h"

namespace ssmc::cuda {

/// What some consecutive steps do to a state. It is in doubles, because the rounding errors of the
/// products of a constant decay would all add up.
template <int Parts>
struct JoinedSteps {
  using Number = ScanNumber<double, Parts>;
  Number decay{{1}}, input{};
  int forgets = 0; ///< Whether a decay was zero, which their product may also be by underflow.

  /// A state of zero stays out of it, since the product may have overflowed.
  SSMC_INLINE Number after(Number h) const {
    return forgets || h.is_zero() ? input : input.plus_product(decay, h);
  }
  SSMC_INLINE JoinedSteps then(const JoinedSteps &next) const {
    return {decay * next.decay, next.after(input), forgets | next.forgets};
  }
};

template <int Parts>
SSMC_INLINE JoinedSteps<Parts> shuffle_xor(JoinedSteps<Parts> steps, int mask) {
#pragma unroll
  for (int k = 0; k < Parts; ++k) {
    steps.decay.part[k] = shuffle_xor(steps.decay.part[k], mask);
    steps.input.part[k] = shuffle_xor(steps.input.part[k], mask);
  }
  steps.forgets = shuffle_xor(steps.forgets, mask);
  return steps;
}

template <class T, int Parts, bool Reverse, bool Exclusive, class Initial, class Load, class Store>
struct LinearScan {
  using Number = ScanNumber<T, Parts>;
  using Joined = JoinedSteps<Parts>;
  static constexpr int threads = 256, shared_bytes = threads * sizeof(Joined);
  static constexpr int resident = sizeof(T) == 8 ? 1 : 2; // Left alone, ptxas spills a little.
  static constexpr int width = sizeof(Number) == 4 ? 8 : 4;
  using Plan = Sections<threads, width>;
  using Place = typename Plan::Place;
  using Steps = Values<T, 2 * Parts, width>;
  using States = Values<T, Parts, width>;

  Plan sections;
  Joined *totals; ///< [line][section], with sections in the order in which they are scanned
  bool only_totals;
  Initial initial;
  Load load;
  Store store;

  template <int Count, int Width>
  static SSMC_INLINE Number number_at(const Values<T, Count, Width> &x, int first, int v) {
    Number number;
#pragma unroll
    for (int k = 0; k < Parts; ++k)
      number.part[k] = x.at[first + k][v];
    return number;
  }

  static SSMC_INLINE Prefix<Joined> scan_team(const Joined &own, const Place &at) {
    return join_across<threads>(own, at.lanes, Joined{},
                                [](const Joined &a, const Joined &b) { return a.then(b); });
  }

  /// Across lines, a short run repeats its last step, so that no branch delays a load.
  SSMC_INLINE void load_run(const Place &at, Index c1, int count, Steps &x) const {
    if constexpr (Load::inner == 1) {
      call<width>(load, count, at.c0, c1, at.c2, Nothing{}, x.out());
    } else {
#pragma unroll
      for (int v = 0; v < width; ++v)
        load(Run<1>{1}, at.c0, c1 + least(v, count - 1), at.c2, Nothing{},
             [&](int k, int, T value) { x.at[k][v] = value; });
    }
  }

  SSMC_INLINE void store_run(const Place &at, Index c1, int count, const States &h) const {
    if constexpr (Store::inner == 1) {
      call<width>(store, count, at.c0, c1, at.c2, h.in(), Nothing{});
    } else {
#pragma unroll
      for (int v = 0; v < width; ++v)
        if (v < count)
          store(Run<1>{1}, at.c0, c1 + v, at.c2, [&](int k, int) { return h.at[k][v]; }, Nothing{});
    }
  }

  SSMC_INLINE typename Joined::Number state_before_section(const Place &at) const {
    Values<T, Parts, 1> first{};
    if (at.exists)
      initial(Run<1>{1}, at.c0, Index(0), at.c2, Nothing{}, first.out());
    const auto h = number_at(first, 0, 0).template to<double>();
    if (at.section == 0)
      return h;
    const Index each = ceil_div(at.section, at.team),
                stop = least((at.rank + 1) * each, at.section);
    Joined own;
    for (Index earlier = at.rank * each; at.exists && earlier < stop; ++earlier)
      own = own.then(totals[at.line * sections.count.value + earlier]);
    return scan_team(own, at).total.after(h);
  }

  static SSMC_INLINE Joined join_run(const Steps &x, int count) {
    Joined own;
    Number input{};
#pragma unroll
    for (int i = 0; i < width; ++i)
      if (const int v = Reverse ? width - 1 - i : i; v < count) {
        const Number a = number_at(x, 0, v);
        input.advance(a, number_at(x, Parts, v));
        own.decay = own.decay * a.template to<double>();
        own.forgets |= a.is_zero();
      }
    own.input = input.template to<double>();
    return own;
  }

  static SSMC_INLINE States scan_run(const Steps &x, int count, Number h) {
    States made;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const int v = Reverse ? width - 1 - i : i;
      const Number before = h;
      if (v < count)
        h.advance(number_at(x, 0, v), number_at(x, Parts, v));
#pragma unroll
      for (int k = 0; k < Parts; ++k)
        made.at[k][v] = Exclusive ? before.part[k] : h.part[k];
    }
    return made;
  }

  SSMC_INLINE void operator()(Index block) const {
    const Place at = sections.place(block);
    if (only_totals && at.section == sections.count.value - 1)
      return;
    // The first launch carries the section's steps so far, and the second a state, as their input.
    Joined carry;
    if (!only_totals)
      carry.input = state_before_section(at);

    // Runs start at multiples of their width in either direction, so that they stay aligned.
    const Index length = sections.extents.c1, padded = ceil_div(length, width) * width;
    const Index stop = least((at.section + 1) * sections.length, padded);
#pragma unroll 1
    for (Index start = at.section * sections.length; start < stop; start += at.team * width) {
      const Index passed = start + at.rank * width, c1 = Reverse ? padded - width - passed : passed;
      const int count = at.exists && passed < stop ? clipped<width>(length - c1).count : 0;
      Steps x{};
      if (count > 0)
        load_run(at, c1, count, x);
      const auto [before, total] = scan_team(join_run(x, count), at);
      if (count > 0 && !only_totals)
        store_run(at, c1, count, scan_run(x, count, before.after(carry.input).template to<T>()));
      carry = carry.then(total);
    }
    if (only_totals && at.exists && at.rank == 0)
      totals[at.line * sections.count.value + at.section] = carry;
  }
};

template <class T, int Parts, bool Reverse, bool Exclusive, class Initial, class Load, class Store>
Status linear_scan(const Launch &launch, Extents extents, const Initial &initial, const Load &load,
                   const Store &store) {
  using Kernel = LinearScan<T, Parts, Reverse, Exclusive, Initial, Load, Store>;
  int multiprocessors = 0;
  SSMC_TRY(count_multiprocessors(multiprocessors));
  const auto sections = Kernel::Plan::plan(extents, multiprocessors);
  Kernel kernel{sections, nullptr, true, initial, load, store};
  if (const Index count = sections.count.value; count > 1) {
    kernel.totals = Workspace(launch).take<typename Kernel::Joined>(sections.lines() * count);
    SSMC_TRY(start(launch, sections.blocks(), kernel));
  }
  kernel.only_totals = false;
  return start(launch, sections.blocks(), kernel);
}

} // namespace ssmc::cuda
