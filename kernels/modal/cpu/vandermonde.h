// store(0, row, l) takes Re sum over n of v[row, n] exp(x[row, n] l).
//
// Layout:    with l = span * i + j (powers.h), it is the product of the states conj(v z^(span i)),
//            as [i][group][real, imaginary][mode], and the table of z^j, as [panel of j][the same
//            modes][j]. Only one register tile's worth of states exists at a time.
// Ownership: a thread has whole rows.
// Cost:      the stages' bytes; 2 * modes double multiply-adds for each element.
#pragma once

#include "modal/cpu/powers.h"

namespace ssmc::cpu {
namespace powers {

/// Takes v and x as [4][width], and writes the group's rows of each panel.
[[gnu::noinline]] inline void start_sum(Group &group, double *values, Index length, double *panels,
                                        Index panel_values) {
  const Modes v{load(values), load(values + width)};
  // A mode with v = 0 adds nothing. Stop it from growing, or it could give 0 * infinity.
  const Vector<double> re = load(values + 2 * width);
  store(values + 2 * width, ((v.re == 0.0) & (v.im == 0.0) & (re > 0.0)) ? Vector<double>{} : re);
  alignas(64) double table[table_values];
  group.start(values + 2 * width, values + 3 * width, length, table);
  group.state = v;
  for (int j = 0; j < span; j += panel_columns, panels += panel_values)
    transpose_padded(table + j * panel_columns, panel_columns, panels, panel_columns, panel_columns,
                     panel_columns);
}

/// Computes the next `stretch` elements of the row, and advances the states.
[[gnu::noinline]] inline void next_sums(Group *groups, Index count, const double *panels,
                                        double *states, double *sums) {
  const Index depth = count * panel_columns;
  for (int i = 0; i < steps; ++i)
    for (Index g = 0; g < count; ++g) {
      const Modes state = groups[g].state;
      store(states + i * depth + g * panel_columns, state.re);
      store(states + i * depth + g * panel_columns + width, -state.im);
      groups[g].state = groups[g].flush(state * groups[g].leap);
    }
  for (int j = 0; j < span; j += panel_columns)
    multiply_tile<steps>(states, depth, 1, panels + j * depth, depth, sums + j, span, false,
                         nullptr);
}

/// The `in` of the store stage. It flushes subnormal floats, which would slow whatever reads them.
template <class T>
struct Sums {
  const double *data;
  SSMC_INLINE T operator()(int, int v) const {
    return T(same<T, float> && abs(data[v]) < 0x1p-126 ? 0.0 : data[v]);
  }
};

} // namespace powers

template <class T, class Parameters, class Store>
Status vandermonde(const Launch &launch, VandermondeShape shape, const Parameters &modes,
                   const Store &store) {
  using namespace powers;
  const Index count = ceil_div(shape.modes, width);
  const auto work = [&](Index row, Group *groups, double *panels) {
    constexpr int square = panel_columns * panel_columns;
    for (Index g = 0; g < count; ++g) {
      alignas(64) double values[4 * width] = {};
      modes(Run{int(min(width, shape.modes - g * width))}, 0, row, g * width, Nothing{},
            Give<double>{values, width});
      start_sum(groups[g], values, shape.length, panels + g * square, count * square);
    }
    const Store sink = store;
    for (Index l = 0; l < shape.length; l += stretch) {
      alignas(64) double sums[stretch];
      next_sums(groups, count, panels, panels + count * table_values, sums);
      sink(Run{int(min(stretch, shape.length - l))}, 0, row, l, Sums<T>{sums}, Nothing{});
    }
  };
  return each_row(launch, shape, table_values + steps * panel_columns, work);
}

} // namespace ssmc::cpu
