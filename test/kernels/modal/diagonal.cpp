#include "../harness.h"

#include SSMC_HEADER(modal, diagonal_conv)
#include SSMC_HEADER(modal, diagonal_corr)

#include <complex>

namespace ssmc::test {
namespace {

template <class T, int Inner>
struct Problem {
  DiagonalShape s;
  Tensor<double> modes; ///< v and x, real then imaginary, and the skip.
  Tensor<T> u, y;
  /// A GPU rounds the operands of its products to float16.
  double bound = on_cpu ? tolerance<T>(1e-6, 1e-12) : 6e-4;

  Problem(DiagonalShape s, double decay)
      : s(s), modes({1, s.channels, s.modes}, 2, 5), u({s.batch, s.channels, s.length}, Inner),
        y(u.extents, Inner) {
    modes.randomise();
    u.randomise();
    y.randomise();
    for (Index h = 0; h < s.channels; ++h)
      for (Index n = 0; n < s.modes; ++n) {
        modes.at(0, h, n, 2) = -decay * std::pow(draw(), 4);
        modes.at(0, h, n, 3) *= 3;
        modes.at(0, h, n, 4) = modes(0, h, 0, 4);
      }
  }

  /// Multiplies the weights and the skip, u, and y.
  Problem &&scaled(double filter, T earlier, T later) && {
    for (Index h = 0; h < s.channels; ++h) {
      for (Index n = 0; n < s.modes; ++n)
        for (const int k : {0, 1, 4})
          modes.at(0, h, n, k) *= filter;
      for (Index i = 0; i < s.batch * s.length; ++i) {
        u.at(i / s.length, h, i % s.length) *= earlier;
        y.at(i / s.length, h, i % s.length) *= later;
      }
    }
    return std::move(*this);
  }

  /// Calls visit(b, h, n, t, state, lagged state) along the recurrence.
  template <class Visit>
  void recur(bool reverse, Visit visit) const {
    for (Index row = 0; row < s.batch * s.channels; ++row)
      for (Index n = 0, b = row / s.channels, h = row % s.channels; n < s.modes; ++n) {
        const auto z = std::exp(std::complex(modes(0, h, n, 2), modes(0, h, n, 3)));
        std::complex<double> state, lagged;
        for (Index step = 0; step < s.length; ++step) {
          const Index t = reverse ? s.length - 1 - step : step;
          lagged = z * (lagged + state);
          state = z * state + u(b, h, t);
          visit(b, h, n, t, state, lagged);
        }
      }
  }

  template <bool Reverse>
  void check_conv() const {
    Doubles want(u.size);
    recur(Reverse, [&](Index b, Index h, Index n, Index t, auto state, auto) {
      want[(b * s.channels + h) * s.length + t] +=
          (std::complex(modes(0, h, n, 0), modes(0, h, n, 1)) * state).real() +
          (n == 0 ? modes(0, h, 0, 4) * u(b, h, t) : 0);
    });
    check_stores<T, Inner>(u.extents, want, bound, [&](const Launch &launch, auto store) {
      return target::diagonal_conv<T, Reverse>(launch, s, Load<double, 2, 5>{modes},
                                               Load<T, Inner>{u}, store);
    });
  }

  void check(const char *name) const {
    describe(name, {sizeof(T), Inner, s.batch, s.channels, s.length, s.modes});
    check_conv<false>();
    check_conv<true>();
    Doubles want(modes.size);
    recur(false, [&](Index b, Index h, Index n, Index t, auto state, auto lagged) {
      const double terms[] = {state.real(), state.imag(), lagged.real(), lagged.imag(), u(b, h, t)};
      for (int k = 0; k < 5; ++k)
        want[k * modes.plane + h * s.modes + n] += y(b, h, t) * terms[k];
    });
    View<double> x = modes;
    x.data += 2 * x.plane;
    const Result<double, 2, 5> sums(modes.extents);
    run(thread_counts().back(), [&](const Launch &launch) {
      return target::diagonal_corr<T>(launch, s, Load<double, 2, 2>{x}, Load<T, Inner>{y},
                                      Load<T, Inner>{u}, sums.stage());
    });
    // The lagged sums are far larger than the others, and would hide their errors.
    const Doubles got = sums.tensor.values();
    for (const auto &[first, last] : {std::pair(0, 2), {2, 4}, {4, 5}})
      expect_close({got.begin() + first * modes.plane, got.begin() + last * modes.plane},
                   {want.begin() + first * modes.plane, want.begin() + last * modes.plane},
                   2 * bound);
  }
};

template <class T, int Inner>
void check() {
  for (const DiagonalShape s : {DiagonalShape{4, 3, 1, 1},
                                {3, 19, 33, 4},
                                {5, 2, 1031, 32},
                                {70, 2, 64, 5},
                                {1, 2, 127, on_cpu ? 70 : 31}})
    Problem<T, Inner>(s, 0.1).check("diagonal");
  Problem<T, Inner>({1, 3, 9001, 5}, 1e-4).check("diagonal, long");
  Problem<T, Inner>({2, 3, 200, 9}, 800).check("diagonal, decayed");

  Problem<T, Inner>({2, 3, 200, 9}, 0.1).scaled(1e-15, 1e25, 1e-30).check("diagonal, large u");
  Problem<T, Inner>({2, 3, 200, 9}, 0.1).scaled(1e15, 1e-30, 1e25).check("diagonal, small u");

  // The fastest growth that float16 is used for, and some for which a GPU takes bfloat16. In the
  // last, the powers past the end overflow a float, but no term does.
  for (const auto &[length, growth] : {std::pair(129, 1.0 / 16), {129, 0.4}, {20, 3.5}}) {
    Problem<T, Inner> growing({8, 3, length, 3}, 0.1);
    growing.modes.at(0, 0, 1, 2) = growth;
    if (!on_cpu && growth > 1.0 / 16)
      growing.bound = 5e-3;
    growing.check("diagonal, growing");
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc::test;
  check<float, 2>();
  check<std::conditional_t<on_cpu, double, float>, on_cpu ? 1 : 2>();
  return report();
}
