// Each size of long_conv has its own passes and barriers. These are the ones that ../long_conv.cpp
// leaves out, or covers only in part.
#include "../convolution.h"

#include "cuda/long_conv.h"

namespace ssmc::test {
namespace {

template <ConvResult Which, int Log2Size>
void check_result(const Convolution<float, 2, 2> &c) {
  const ConvShape s = c.s;
  describe("long_conv", {Index(Which), Log2Size, s.batch, s.channels, s.inputs, s.taps, s.offset});
  expect(least_transform(s) <= 1 << Log2Size, "the test's transform is too short");
  c.template check<Which>(
      c.direct(Which), [&](const Launch &launch, auto first, auto second, auto store) {
        return cuda::long_conv<float, Which, Log2Size>(launch, s, first, second, store);
      });
}

template <int Log2Size>
void check() {
  constexpr Index n = 1 << Log2Size, h = n / 2;
  for (const ConvShape s : {ConvShape{2, 1, h, h, h, 0}, {5, 3, n - 3, 7, n - 5, 5}}) {
    const Convolution<float, 2, 2> c(s);
    check_result<ConvResult::Output, Log2Size>(c);
    check_result<ConvResult::Input, Log2Size>(c);
    check_result<ConvResult::Filter, Log2Size>(c);
  }
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check<6>();
  check<10>();
  check<12>();
  check<13>();
  check<14>();
  return report();
}
