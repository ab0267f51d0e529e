#include "matrix_scan.h"

namespace ssmc::test {
namespace {

template <Decay Mode, bool Erases, class X, class T>
void check(const char *name, MatrixScanShape s, bool shares_keys,
           void (*edit)(MatrixScan<Mode, Erases, X, T> &)) {
  describe(name, {Index(Mode), Erases, sizeof(X), s.batch, s.heads, s.length, s.keys, s.values});
  MatrixScan<Mode, Erases, X, T> scan{s, shares_keys};
  scan.randomise();
  edit(scan);
  scan.check();
}

template <Decay Mode, bool Erases, class X, class T>
void check_sizes() {
  using Scan = MatrixScan<Mode, Erases, X, T>;
  const auto plain = +[](Scan &) {};
  check("one element", {1, 1, 1, 1, 1, 64}, false, plain);
  check("shared keys", {2, 2, 70, 5, 19, 64}, true, plain);
  check("one wide head", {1, 1, 37, 18, 100, 32}, false, plain);
  if (on_cpu) {
    check("whole tiles", {2, 1, 128, 64, 96, 128}, false, plain);
    check("many keys", {1, 2, 11, 257, 3, 5}, false, plain);
  }
}

template <Decay Mode, bool Erases, class X, class T>
void check_special_values(MatrixScanShape s) {
  using Scan = MatrixScan<Mode, Erases, X, T>;
  // The comparison requires NaN in the same places: at no earlier step, and in no other sequence.
  check(
      "late NaN", s, false, +[](Scan &scan) {
        scan.v.set(0, 0, 20, 1, NAN);
        scan.k.set(0, 0, 35, 2, NAN);
      });
  check(
      "decays of zero and one", s, false, +[](Scan &scan) {
        for (Index i = 0; i < scan.decay.size; ++i)
          if (const double choice = draw(); std::abs(choice) > 0.7)
            scan.decay.data()[i] = choice < 0 ? 0 : Scan::has_rates ? 1e4 : 1;
      });
  check(
      "a reset after NaN and before it", s, false, +[](Scan &scan) {
        scan.v.set(0, 0, 3, 1, NAN);
        scan.dy.set(1, 0, 30, 1, NAN);
        for (Index batch : {0, 1}) {
          for (Index i = 0; i < scan.decays; ++i)
            scan.decay.set(batch, 0, 9, i, Scan::has_rates ? 0x1p70 : 0);
          for (Index i = 0; !Scan::has_rates && i < scan.s.keys; ++i)
            scan.extra.set(batch, 0, 9, i, 0);
        }
      });
}

template <Decay Mode, bool Erases, class X, class T = float>
void check_mode() {
  check_sizes<Mode, Erases, X, T>();
  check_special_values<Mode, Erases, X, T>({2, 1, 40, 3, 5, 32});
  if (on_cpu && Mode == Decay::Head) // Here backward uses matrix products.
    check_special_values<Mode, Erases, X, T>({2, 1, 50, 32, 40, 32});
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_mode<Decay::Head, false, float>();
  check_mode<Decay::Head, true, BFloat>();
  if constexpr (on_cpu)
    check_mode<Decay::Head, true, double, double>();
  check_mode<Decay::Key, false, Half>();
  check_mode<Decay::Key, true, double, double>();
  check_mode<Decay::Rates, false, float>();
  return report();
}
