// What the two Vandermonde kernels share. With l = span * i + j, exp(x l) = (z^span)^i z^j for
// z = exp(x), so a sum over modes or over l is a small matrix product with the table of z^j.
// Everything is in double: a float result is then right to its last bits at any length, and a
// power overflows only far beyond where the result does.
#pragma once

#include "product/cpu/tile.h"
#include "support/cpu/complex.h"

namespace ssmc::cpu::powers {

constexpr int span = 32;
/// The values of i in one register tile, and the values of l that they cover.
constexpr int steps = vector_registers / 4, stretch = steps * span;
constexpr int width = lanes<double>, panel_columns = tile_columns<double>;

using Modes = Complex<Vector<double>>;

/// `width` modes, one in each lane.
struct Group {
  Modes leap;           ///< z^span
  Modes state;          ///< The running value, multiplied by `leap` for each i.
  Vector<double> floor; ///< Smaller values become zero, so that no product is subnormal.

  SSMC_INLINE Modes flush(Modes a) const {
    const Vector<double> zero{};
    return {((a.re < floor) & (a.re > -floor)) ? zero : a.re,
            ((a.im < floor) & (a.im > -floor)) ? zero : a.im};
  }

  /// Writes z^j = exp(j x) as [j][real, imaginary][mode]. Powers from `length` on are set to zero,
  /// since they could overflow even though no term of the sum does.
  [[gnu::noinline]] void start(const double *re, const double *im, Index length, double *table) {
    alignas(64) double z_re[width], z_im[width];
    SSMC_EACH (v, FixedRun<width>{}) {
      const double size = exp(re[v]);
      z_re[v] = size * cos(im[v]);
      z_im[v] = size * sin(im[v]);
    }
    floor = load(re) < 0.0 ? broadcast(0x1p-500) : Vector<double>{};
    // z^j = z^(j / 2) z^(j - j / 2), since multiplying by z each time is one long dependency chain.
    Modes power[span + 1];
    power[0] = Modes{broadcast(1.0), Vector<double>{}};
    power[1] = flush({load(z_re), load(z_im)});
    for (int j = 2; j <= span; ++j)
      power[j] = flush(power[j / 2] * power[j - j / 2]);
    for (Index j = length; j <= span; ++j)
      power[j] = Modes{};
    for (int j = 0; j < span; ++j) {
      store(table + j * panel_columns, power[j].re);
      store(table + j * panel_columns + width, power[j].im);
    }
    leap = power[span];
  }
};

/// The values of one group's table.
constexpr int table_values = span * panel_columns;

/// Gives each thread whole rows: calls work(row, groups, scratch), with `group_values` doubles of
/// scratch for each group of modes.
template <class Work>
Status each_row(const Launch &launch, VandermondeShape shape, Index group_values,
                const Work &work) {
  const Index groups = ceil_div(shape.modes, width);
  const Index part_bytes =
      round_up(groups * Index(sizeof(Group) + group_values * sizeof(double)), line_bytes);
  const int parts = count_parts(launch, shape.rows * groups * (shape.length + stretch), shape.rows);
  if (launch.measuring(parts * part_bytes))
    return nullptr;
  parallel(launch, parts, [&](int part) {
    auto *own =
        reinterpret_cast<Group *>(static_cast<char *>(launch.workspace) + part * part_bytes);
    const Range rows = share(shape.rows, part, parts);
    for (Index row = rows.begin; row < rows.end; ++row)
      work(row, own, reinterpret_cast<double *>(own + groups));
  });
  return nullptr;
}

} // namespace ssmc::cpu::powers
