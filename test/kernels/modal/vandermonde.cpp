#include "../harness.h"

#include SSMC_HEADER(modal, vandermonde)
#include SSMC_HEADER(modal, vandermonde_adjoint)

namespace ssmc::test {
namespace {

template <class T>
struct Problem {
  VandermondeShape s;
  Tensor<double> modes; ///< v and x, real then imaginary.
  Tensor<T> signal;

  /// Decays are spread between none and `decay` a step.
  Problem(VandermondeShape s, double decay)
      : s(s), modes({1, s.rows, s.modes}, 2, 4), signal({1, s.rows, s.length}) {
    modes.randomise();
    signal.randomise();
    for (Index i = 0; i < modes.plane; ++i) {
      modes.data()[2 * modes.plane + i] = -decay * std::pow(draw(), 4);
      modes.data()[3 * modes.plane + i] *= 3;
    }
  }

  /// weight * exp(x l), through logarithms so that a small weight can offset a huge power.
  double term(Index row, Index n, Index l, double weight, bool imaginary) const {
    const double angle = modes(0, row, n, 3) * double(l);
    const double size = std::exp(std::log(std::fabs(weight)) + modes(0, row, n, 2) * double(l));
    return std::copysign(size, weight) * (imaginary ? std::sin(angle) : std::cos(angle));
  }

  void check(const char *name) const {
    describe(name, {sizeof(T), s.rows, s.modes, s.length});
    Doubles kernel(signal.size), sums(2 * modes.plane);
    for (Index row = 0; row < s.rows; ++row)
      for (Index n = 0; n < s.modes; ++n)
        for (Index l = 0; l < s.length; ++l) {
          kernel[row * s.length + l] += term(row, n, l, modes(0, row, n, 0), false) -
                                        term(row, n, l, modes(0, row, n, 1), true);
          for (const int part : {0, 1})
            sums[part * modes.plane + row * s.modes + n] +=
                term(row, n, l, signal(0, row, l), part);
        }
    constexpr double bound = tolerance<T>(on_cpu ? 1e-7 : 1e-6, 1e-11);
    check_stores<T>(signal.extents, kernel, bound, [&](const Launch &launch, auto store) {
      return target::vandermonde<T>(launch, s, Load<double, 2, 4>{modes}, store);
    });
    View<double> x = modes;
    x.data += 2 * x.plane;
    check_stores<double, 2, 2>(modes.extents, sums, bound, [&](const Launch &launch, auto store) {
      return target::vandermonde_adjoint<T>(launch, s, Load<double, 2, 2>{x}, Load<T>{signal},
                                            store);
    });
  }
};

template <class T>
void check() {
  for (const VandermondeShape s :
       {VandermondeShape{1, 1, 1}, {3, 1, 33}, {7, 32, 1024}, {2, 13, 257}, {2, 70, 127}})
    Problem<T>(s, 0.1).check("vandermonde");
  Problem<T>({1, 5, 65536}, 1e-4).check("vandermonde, long");
  Problem<T>({2, 9, 700}, 800).check("vandermonde, decayed");

  // The powers just past the end overflow a float, but no term does.
  const Problem<T> growing({1, 3, 70}, 0.1);
  growing.modes.at(0, 0, 1, 2) = 1.1;
  growing.check("vandermonde, growing");
  if (!on_cpu)
    return;

  // The powers overflow even a double, but only where their weights are zero.
  const Problem<T> unweighted({1, 3, 3000}, 0.1);
  unweighted.modes.at(0, 0, 1, 0) = unweighted.modes.at(0, 0, 1, 1) = 0;
  unweighted.modes.at(0, 0, 1, 2) = 0.5;
  for (Index l = 40; l < 3000; ++l)
    unweighted.signal.at(0, 0, l) = 0;
  unweighted.check("vandermonde, growing without weight");
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check<float>();
  check<double>();
  return report();
}
