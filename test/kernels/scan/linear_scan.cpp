// linear_scan, against a plain loop.
#include "../harness.h"

#include SSMC_HEADER(scan, linear_scan)

#include <complex>

namespace ssmc::test {
namespace {

enum class Inputs {
  Plain,
  /// Resets, and in each line a NaN that one of them ends and another that lasts.
  Broken,
  /// A constant decay just below one, whose products must not be rounded alike again and again.
  Slow,
  /// A state of zero, under decays whose product overflows.
  Growing,
};

template <class T, int Parts, bool Reverse, bool Exclusive, int Inner>
void check_scan(Extents e, Inputs inputs) {
  describe("linear_scan",
           {sizeof(T), Parts, Reverse, Exclusive, Inner, e.c0, e.c1, e.c2, Index(inputs)});
  const Tensor<T> first({e.c0, 1, e.c2}, 2, Parts), steps(e, Inner, 2 * Parts);
  const double scale = inputs == Inputs::Growing ? 0 : 1;
  first.randomise(scale);
  steps.randomise(scale);
  Doubles want(Parts * steps.plane);
  for (Index line = 0; line < e.c0 * e.c2; ++line) {
    const Index c0 = line / e.c2, c2 = line % e.c2;
    const auto number = [&](const Tensor<T> &x, Index c1, int k) {
      return std::complex(x(c0, c1, c2, k), Parts == 2 ? x(c0, c1, c2, k + 1) : 0);
    };
    std::complex<double> h = number(first, 0, 0);
    for (Index i = 0; i < e.c1; ++i) {
      const Index c1 = Reverse ? e.c1 - 1 - i : i;
      auto a = std::polar(1 - 0.2 * std::pow(draw(), 8), Parts == 2 ? draw() : 0);
      if (inputs == Inputs::Slow)
        a = std::polar(0.99993, Parts == 2 ? 0.3 : 0);
      if (inputs == Inputs::Growing)
        a = 1e30;
      if (inputs == Inputs::Broken) {
        // The small decays come after the second NaN. Their product underflows, but is no reset.
        a = i == e.c1 / 2 + line % 3 || i == 5 ? 0 : i > e.c1 * 3 / 4 ? 1e-30 : a;
        if (i == e.c1 / 4 + line % 5 || i == e.c1 * 3 / 4)
          steps.at(c0, c1, c2, Parts) = steps.at(c0, c1, c2, 2 * Parts - 1) = T(NAN);
      }
      steps.at(c0, c1, c2, Parts - 1) = T(a.imag());
      steps.at(c0, c1, c2, 0) = T(a.real());
      const auto before = h;
      h = (a == 0.0 ? a : number(steps, c1, 0) * h) + number(steps, c1, Parts);
      const auto stored = Exclusive ? before : h;
      for (int k = 0; k < Parts; ++k)
        want[k * steps.plane + (c0 * e.c1 + c1) * e.c2 + c2] =
            k == 0 ? stored.real() : stored.imag();
    }
  }
  const double allowed =
      inputs == Inputs::Slow ? tolerance<T>(4e-6, 1e-12) : tolerance<T>(1e-6, 1e-14);
  check_stores<T, Inner, Parts>(e, want, allowed, [&](const Launch &launch, auto store) {
    return target::linear_scan<T, Parts, Reverse, Exclusive>(
        launch, e, Load<T, 2, Parts>{first}, Load<T, Inner, 2 * Parts>{steps}, store);
  });
}

template <int Inner>
void check_types(Extents e, Inputs inputs) {
  check_scan<float, 1, false, false, Inner>(e, inputs);
  check_scan<float, 2, true, Inner == 1, Inner>(e, inputs);
  check_scan<double, 3 - Inner, Inner == 2, true, Inner>(e, inputs);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Inputs inputs : {Inputs::Plain, Inputs::Broken}) {
    // The last lines of each list are cut into sections on a GPU.
    for (const Extents e : {Extents{1, 1, 1}, {37, 5, 1}, {5, 203, 1}, {3, 512, 1}, {1, 25001, 1}})
      check_types<1>(e, inputs);
    for (const Extents e : {Extents{1, 1, 2}, {2, 9, 21}, {2, 21, 301}, {3, 70, 3}, {1, 801, 33}})
      check_types<2>(e, inputs);
  }
  check_types<1>({1, 20000, 1}, Inputs::Slow);
  check_types<2>({1, 9000, 2}, Inputs::Slow);
  check_types<1>({2, 700, 1}, Inputs::Growing);
  check_types<2>({1, 130, 5}, Inputs::Growing);
  return report();
}
