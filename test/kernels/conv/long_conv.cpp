#include "convolution.h"

#include SSMC_HEADER(conv, long_conv)

namespace ssmc::test {
namespace {

/// Only the CPU takes stages that run along the channels.
constexpr int across = on_cpu ? 1 : 2;

template <class T, int Log2Size>
auto kernel_for(ConvShape s) {
  return [s]<ConvResult Which>(const Launch &launch, auto... stages) {
    return target::long_conv<T, Which, Log2Size>(launch, s, stages...);
  };
}

template <class T, int Log2Size, int Inner, int FilterInner>
void check(const std::vector<ConvShape> &shapes) {
  for (const ConvShape s : shapes)
    Convolution<T, Inner, FilterInner>(s).template check_all<Log2Size>("long_conv",
                                                                       kernel_for<T, Log2Size>(s));
}

template <class T, int Log2Size, int Inner, int FilterInner>
void check_windows() {
  check<T, Log2Size, Inner, FilterInner>(windows(1 << Log2Size));
}

/// One row of NaN and one of huge values must leave every other row as accurate as it was.
void check_isolation() {
  const Convolution<float, across, 2> c({4, 4, 100, 100, 100, 0});
  for (Index t = 0; t < 100; ++t) {
    c.u.at(1, 2, t) = NAN;
    c.u.at(2, 1, t) *= 1e20F;
  }
  const Doubles all = c.direct(ConvResult::Output);
  describe("long_conv isolation");
  const Result<float, across> y(c.y.extents);
  run({1, 1}, [&](const Launch &launch) {
    return target::long_conv<float, ConvResult::Output, 8>(launch, c.s, Load<float, across>{c.u},
                                                           Load<float>{c.k}, y.stage());
  });
  const Doubles got = y.tensor.values();
  for (Index first = 0; first < y.tensor.size; first += 100)
    expect_close({got.begin() + first, got.begin() + first + 100},
                 {all.begin() + first, all.begin() + first + 100}, 1e-6);
}

template <int Log2Size>
void check_long() {
  constexpr Index length = (1 << Log2Size) - 20;
  const Convolution<float, 2, 2> c({1, 3, length, 21, length, 0});
  c.template check_result<ConvResult::Output, Log2Size>("long_conv",
                                                        kernel_for<float, Log2Size>(c.s));
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_windows<float, 5, across, across>();
  check_windows<float, 8, across, 2>();
  check_windows<float, 9, 2, 2>();
  check<float, 8, across, 2>({{7, 1, 127, 127, 127, 0}, {9, 70, 100, 100, 100, 0}});
  check<float, 11, across, 2>({{3, 17, 784, 784, 784, 0}, {4, 2, 1024, 1024, 1024, 0}});
  check<float, 7, across, across>({{3, 131, 50, 40, 60, 9}});
  check_isolation();
  // On the CPU, one kernel takes every smaller size.
  for (int log2 = 6; on_cpu && log2 < 11; ++log2)
    check<float, 11, across, 2>(windows(1 << log2));
  // On a GPU, doubles and longer transforms go to library_conv.
  check_windows<std::conditional_t<on_cpu, double, float>, 7, across, 2>();
  check_long<on_cpu ? 20 : 14>();
  return report();
}
