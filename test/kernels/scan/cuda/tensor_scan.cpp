#include "../matrix_scan.h"

#include "scan/cuda/tensor_scan.h"
#include "scan/cuda/tensor_scan_backward.h"

namespace ssmc::test {
namespace {

template <int Keys>
struct OnTensorCores {
  static constexpr bool rounds_operands = true;
  template <Decay Mode, bool Erases, class X, class, class>
  static constexpr auto forward = cuda::tensor_scan<Mode, Erases, Keys, X>;
  template <Decay Mode, bool Erases, class X, class, class>
  static constexpr auto backward = cuda::tensor_scan_backward<Mode, Erases, Keys, X>;
};

template <Decay Mode, bool Erases, int Keys, class X, class Scan>
void check_with(const char *name, MatrixScanShape s, bool shares_keys, void (*check)(Scan &)) {
  describe(name, {Index(Mode), Erases, Keys, s.batch, s.heads, s.length, s.keys, s.values});
  Scan scan{s, shares_keys};
  scan.randomise();
  check(scan);
}

template <Decay Mode, bool Erases, int Keys, class X>
void check_mode() {
  using Scan = MatrixScan<Mode, Erases, X, float, OnTensorCores<Keys>>;
  const auto with = check_with<Mode, Erases, Keys, X, Scan>;
  const auto plain = [](Scan &scan) { scan.check(); };
  with("less than a tile", {1, 1, 3, 9, 11, 16}, false, plain);
  with("shared keys", {2, 2, 37, Keys - 3, 19, 32}, true, plain);
  with("several slabs", {1, 1, 64 * 256 / Keys + 16, Keys, 136, 32}, false, plain);

  const MatrixScanShape s{2, 1, 70, Keys - 7, 21, 32};
  with("decays of zero and one", s, false, [](Scan &scan) {
    for (Index i = 0; i < scan.decay.size; ++i)
      if (const double choice = draw(); std::abs(choice) > 0.7)
        scan.decay.data()[i] = choice < 0 ? 0 : 1;
    scan.check();
  });
  // Each key is written again and again, and wholly erased first, so T is far from zero.
  with("keys that repeat", s, false, [](Scan &scan) {
    const Index keys = scan.s.keys;
    for (Index i = 0; i < scan.k.size; ++i) {
      const double x = (i % keys * (i / keys % 3 + 1) % 5 < 3 ? 1 : -1) / std::sqrt(double(keys));
      scan.k.data()[i] = from_double<X>(x);
      scan.extra.data()[i] = from_double<X>(0.9 * x);
    }
    scan.check();
  });
  // The comparison requires NaN in the same places: at no earlier step, and not after a reset.
  with("NaN, and a reset after it", s, false, [](Scan &scan) {
    scan.v.set(0, 0, 5, 1, NAN);
    scan.k.set(0, 0, 52, 2, NAN);
    scan.q.set(1, 0, 20, 3, NAN);
    scan.decay.set(1, 0, 66, 0, NAN);
    for (Index i = 0; i < scan.s.keys; ++i) {
      scan.decay.set(0, 0, 25, i % scan.decays, 0);
      scan.extra.set(0, 0, 25, i, 0);
    }
    scan.loop();
    scan.check_without_checkpoints();
  });
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_mode<Decay::Head, true, 64, BFloat>();
  check_mode<Decay::Key, false, 32, Half>();
  return report();
}
