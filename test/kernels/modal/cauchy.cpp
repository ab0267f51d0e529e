#include "../harness.h"

#include SSMC_HEADER(modal, cauchy)

#include <complex>

namespace ssmc::test {
namespace {

/// Points are `far` times as large as the poles, which are of size `scale`.
template <class T, int Power, int Groups>
void check(CauchyShape s, double scale = 1, double far = 1) {
  describe("cauchy", {sizeof(T), Power, Groups, s.rows, s.sources, s.targets});
  const Tensor<T> sources({1, s.rows, s.sources}, 2, 2 + 2 * Groups);
  const Tensor<T> targets({1, s.rows, s.targets}, 2, 2);
  sources.randomise(scale);
  targets.randomise(scale * far, 2.1 * scale * far);
  Doubles sums(2 * Groups * targets.plane);
  for (Index at = 0; at < targets.plane; ++at)
    for (Index n = 0, row = at / s.targets, l = at % s.targets; n < s.sources; ++n) {
      const auto source = [&](int k) {
        return std::complex(sources(0, row, n, 2 * k), sources(0, row, n, 2 * k + 1));
      };
      const auto d = std::complex(targets(0, row, l, 0), targets(0, row, l, 1)) - source(0);
      for (int g = 0; g < Groups; ++g) {
        const auto term = source(1 + g) / std::pow(d, Power);
        sums[2 * g * targets.plane + at] += term.real();
        sums[(2 * g + 1) * targets.plane + at] += term.imag();
      }
    }
  check_stores<T, 2, 2 * Groups>(
      targets.extents, sums, tolerance<T>(1e-6, 1e-14), [&](const Launch &launch, auto store) {
        return target::cauchy<T, Power>(launch, s, Load<T, 2, 2 + 2 * Groups>{sources},
                                        Load<T, 2, 2>{targets}, store);
      });
}

/// Equal terms round the same way each time, which one long running sum would pile up.
void check_equal_terms() {
  describe("cauchy, equal terms");
  constexpr Index count = 256;
  const Tensor<float> sources({1, 1, count}, 2, 4), targets({1, 1, count}, 2, 2);
  for (Index n = 0; n < count; ++n)
    for (int k = 0; k < 4; ++k) {
      sources.at(0, 0, n, k) = k < 2 ? 0 : 0.1F;
      targets.at(0, 0, n, k % 2) = float(1 - k % 2);
    }
  check_stores<float, 2, 2>(targets.extents, Doubles(2 * count, double(count) * 0.1F), 4e-7,
                            [&](const Launch &launch, auto store) {
                              return target::cauchy<float, 1>(launch, {1, count, count},
                                                              Load<float, 2, 4>{sources},
                                                              Load<float, 2, 2>{targets}, store);
                            });
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const CauchyShape s : {CauchyShape{1, 1, 1}, {3, 64, 513}, {2, 700, 13}, {5, 131, 130}}) {
    check<float, 1, 2>(s);
    check<double, 3, 1>(s);
  }
  // The squares of these distances are outside the type's range.
  check<float, 1, 2>({2, 9, 40}, 1, 1e30);
  check<float, 1, 2>({2, 9, 40}, 1e-25);
  check_equal_terms();
  return report();
}
