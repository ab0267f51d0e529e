// store(0, row, n) takes the sum over l of g[row, l] exp(x[row, n] l).
//
// Layout:    with l = span * i + j (powers.h), the sums over j are the product of g, as [i][j], and
//            each group's table of z^j. The sum over i is Horner's rule from the last i, so no high
//            power is ever formed, and a zero tail of g stays zero however fast a mode grows.
// Ownership: a thread has whole rows.
// Cost:      the stages' bytes; 2 * modes double multiply-adds for each element of g.
#pragma once

#include "modal/cpu/powers.h"

namespace ssmc::cpu {
namespace powers {

/// Adds the next `stretch` values of g to each state, going backwards in time.
[[gnu::noinline]] inline void absorb(Group *groups, Index count, const double *tables,
                                     const double *signal) {
  for (Index g = 0; g < count; ++g) {
    alignas(64) double sums[steps * panel_columns];
    multiply_tile<steps>(signal, span, 1, tables + g * table_values, span, sums, panel_columns,
                         false, nullptr);
    Modes state = groups[g].state;
    for (int i = steps - 1; i >= 0; --i)
      state = groups[g].flush(state) * groups[g].leap +
              Modes{load(sums + i * panel_columns), load(sums + i * panel_columns + width)};
    groups[g].state = state;
  }
}

} // namespace powers

template <class T, class Parameters, class Source, class Store>
Status vandermonde_adjoint(const Launch &launch, VandermondeShape shape, const Parameters &modes,
                           const Source &signal, const Store &store) {
  using namespace powers;
  const Index count = ceil_div(shape.modes, width);
  const auto run = [&](Index g) { return Run{int(min(width, shape.modes - g * width))}; };
  const auto work = [&](Index row, Group *groups, double *tables) {
    for (Index g = 0; g < count; ++g) {
      alignas(64) double x[2 * width] = {};
      modes(run(g), 0, row, g * width, Nothing{}, Give<double>{x, width});
      groups[g].start(x, x + width, shape.length, tables + g * table_values);
      groups[g].state = Modes{};
    }
    const Source source = signal;
    for (Index l = (shape.length - 1) / stretch * stretch; l >= 0; l -= stretch) {
      alignas(64) double values[stretch];
      const int length = int(min(stretch, shape.length - l));
      source(Run{length}, 0, row, l, Nothing{}, Give<T, double>{values});
      clear(values + length, stretch - length);
      absorb(groups, count, tables, values);
    }
    for (Index g = 0; g < count; ++g) {
      alignas(64) double sums[2 * width];
      cpu::store(sums, groups[g].state.re);
      cpu::store(sums + width, groups[g].state.im);
      store(run(g), 0, row, g * width, Take<double>{sums, width}, Nothing{});
    }
  };
  return each_row(launch, shape, table_values, work);
}

} // namespace ssmc::cpu
