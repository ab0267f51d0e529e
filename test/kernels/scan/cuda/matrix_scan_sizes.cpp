// The patches of other sizes than the shared test's, and sequences of several slabs and segments.
#include "../matrix_scan.h"

namespace ssmc::test {
namespace {

template <Decay Mode, bool Erases, int Keys, class X, class T = float>
void check(const char *name, MatrixScanShape s) {
  describe(name, {Index(Mode), Erases, Keys, s.batch, s.heads, s.length, s.keys, s.values});
  MatrixScan<Mode, Erases, X, T, Recurrent<Keys>> scan{s};
  scan.randomise();
  scan.check();
}

/// A loop's resets arrive in this form. The keys that pad the state must not overflow.
void check_positive_rates() {
  describe("positive rates, and a huge negative decay");
  MatrixScan<Decay::Rates, false, BFloat, float, Recurrent<16>> scan{{1, 1, 20, 5, 3, 64}};
  scan.randomise();
  scan.extra.randomise(1, 2);
  scan.decay.randomise(0.1, -0.1);
  scan.decay.set(0, 0, 7, 1, -3e38);
  scan.check();
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check<Decay::Rates, false, 16, BFloat>("three slabs of segments", {2, 1, 610, 16, 130, 32});
  check<Decay::Rates, false, 16, BFloat>("a chunk that is no tile", {1, 2, 31, 13, 7, 5});
  check<Decay::Key, true, 128, float>("a warp for each column", {1, 1, 50, 100, 35, 16});
  check<Decay::Head, false, 512, double, double>("the most keys", {1, 1, 9, 511, 6, 4});
  check_positive_rates();
  return report();
}
