// reduce_rows: for each c0, each phase in turn combines its values over all (c1, c2), knowing the
// totals of the phases before it; then finish takes all the totals.
//
// Layout     Runs go along c2. All phases use one run width, so an element stays with one thread.
// Ownership  A team of 1 to 256 threads has a row, and its members take the runs in turn. When rows
//            are too few to fill the chip, several blocks share each one. Every phase is then a
//            launch of its own, and leaves its partial totals in the workspace.
// Cost       The first phase reads from memory, and later ones find a short row in L1. A total
//            costs log2(team) shuffles, and two barriers for a team of more than a warp.
#pragma once

#include "reduction/cuda/combine.h"
#include "reduction/cuda/phases.h"

namespace ssmc::cuda {

template <class T, class Finish, class... Phases>
struct ReduceRows {
  static constexpr int width = PhaseList<Phases...>::width;
  static constexpr int total_count = (0 + ... + Phases::outputs);
  static constexpr int threads = 256, resident = 0;
  static constexpr int shared_bytes = total_count * threads * sizeof(T);
  static constexpr int all_steps = -1;

  /// One team takes a row through all phases. `chip` is the number of blocks that fill the GPU.
  ReduceRows(Extents extents, Index chip, const Finish &finish, const Phases &...phases)
      : extents(extents), runs(ceil_div(extents.c2, width)), finish(finish), phases{phases...} {
    // Up to a warp, a team has two runs a member. A larger team pays for barriers, so it grows only
    // while members have many runs or the chip has room.
    team_bits = least(ceil_log2(ceil_div(work(), 2)), 5);
    while ((1 << team_bits) < threads &&
           work() >> team_bits > (extents.c0 << team_bits < chip * threads ? 2 : 8))
      ++team_bits;
  }

  Extents extents;
  Divisor runs;      ///< The number of runs along c2.
  Divisor teams = 1; ///< The number of teams that share a row in this launch.
  int team_bits;
  int step = all_steps;  ///< Or the phase that this launch runs, where finish follows the last.
  int splits = 1;        ///< How many partial totals a phase leaves for each row.
  T *partials = nullptr; ///< [row][total][split]
  Finish finish;
  PhaseList<Phases...> phases;

  __host__ __device__ Index work() const { return extents.c1 * runs.value; }
  Index blocks() const { return ceil_div(extents.c0 * teams.value << team_bits, threads); }

  struct Member {
    Index row, split;
    int rank;
    bool active;
    T totals[total_count + 1];

    SSMC_INLINE auto in() const {
      return [this](int k, int) { return totals[k]; };
    }
  };

  SSMC_INLINE void operator()(Index block) const {
    const auto [row, split] = teams.divide((block * threads + thread_index()) >> team_bits);
    Member me{row, split, thread_index() & ((1 << team_bits) - 1), row < extents.c0, {}};
    walk<0, 0>(me, phases);
  }

  /// Runs phase `Step`, whose totals start at `Known`, and the ones after it.
  template <int Step, int Known, class Phase, class... Rest>
  SSMC_INLINE void walk(Member &me, const PhaseList<Phase, Rest...> &list) const {
    constexpr int count = Phase::outputs;
    if constexpr (count == 0) {
      if (me.active && (step == all_steps || step == Step))
        sweep(me, [&](Index left, Index c1, Index c2) {
          call<width>(list.first, left, me.row, c1, c2, me.in(), Nothing{});
        });
    } else {
      T sums[count];
      reduce<Step, Known>(me, list.first, sums);
#pragma unroll
      for (int k = 0; k < count; ++k) {
        me.totals[Known + k] = sums[k];
        if (step == Step && me.active && me.rank == 0)
          partial(me, Known + k)[me.split] = sums[k];
      }
    }
    if (step != Step)
      walk<Step + 1, Known + count>(me, list.rest);
  }

  template <int Step, int Known>
  SSMC_INLINE void walk(Member &me, const PhaseList<> &) const {
    if (me.active && me.rank == 0)
      finish(Run<1>{1}, me.row, Index(0), Index(0), me.in(), Nothing{});
  }

  /// A phase's totals over this team's share, or over the partials that an earlier launch left.
  template <int Step, int Known, class Phase, int Count>
  SSMC_INLINE void reduce(const Member &me, const Phase &phase, T (&sums)[Count]) const {
    constexpr Combine how = Phase::combine;
#pragma unroll
    for (int k = 0; k < Count; ++k)
      sums[k] = identity<how, T>();
    if (me.active && step > Step) {
#pragma unroll 1
      for (int split = me.rank; split < splits; split += 1 << team_bits) {
#pragma unroll
        for (int k = 0; k < Count; ++k)
          sums[k] = combine<how>(sums[k], partial(me, Known + k)[split]);
      }
    } else if (me.active) {
      sweep(me, [&](Index left, Index c1, Index c2) {
        // A run is summed on its own first, which keeps the long sum's rounding errors few.
        T run_sums[Count] = {};
        call<width>(phase, left, me.row, c1, c2, me.in(), [&](int k, int v, T x) {
          run_sums[k] = v == 0 ? x : combine<how>(run_sums[k], x);
        });
#pragma unroll
        for (int k = 0; k < Count; ++k)
          sums[k] = combine<how>(sums[k], run_sums[k]);
      });
    }
    combine_across<how, threads>(sums, 1, 1 << team_bits);
  }

  template <class Visit>
  SSMC_INLINE void sweep(const Member &me, Visit visit) const {
#pragma unroll 1
    for (Index i = (me.split << team_bits) + me.rank; i < work(); i += teams.value << team_bits) {
      const auto [c1, run] = runs.divide(i);
      visit(extents.c2 - run * width, c1, run * width);
    }
  }

  SSMC_INLINE T *partial(const Member &me, int total) const {
    return partials + (me.row * total_count + total) * splits;
  }
};

template <class T, class Finish, class... Phases>
Status reduce_rows(const Launch &launch, Extents extents, const Finish &finish,
                   const Phases &...phases) {
  using Kernel = ReduceRows<T, Finish, Phases...>;
  Index chip = 0;
  SSMC_TRY(count_blocks_to_fill(chip));
  Kernel kernel(extents, chip, finish, phases...);
  kernel.splits = int(clamp<Index>(chip / extents.c0, 1, kernel.work() / (Kernel::threads * 8)));
  if (kernel.splits > 1) {
    kernel.partials = Workspace(launch).take<T>(extents.c0 * Kernel::total_count * kernel.splits);
    kernel.teams = kernel.splits;
    for (kernel.step = 0; kernel.step < int(sizeof...(Phases)); ++kernel.step)
      SSMC_TRY(start(launch, kernel.blocks(), kernel));
    kernel.teams = 1;
  }
  return start(launch, kernel.blocks(), kernel);
}

} // namespace ssmc::cuda
