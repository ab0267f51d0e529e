// Each size of long_conv has its own passes and barriers. This tests the sizes that
// ../long_conv.cpp leaves out, or covers only in part.
#include "../convolution.h"

#include "conv/cuda/long_conv.h"

namespace ssmc::test {
namespace {

template <int Log2Size>
void check() {
  constexpr Index n = 1 << Log2Size, h = n / 2;
  for (const ConvShape s : {ConvShape{2, 1, h, h, h, 0}, {5, 3, n - 3, 7, n - 5, 5}})
    Convolution<float, 2, 2>(s).check_all<Log2Size>(
        "long_conv", [&]<ConvResult Which>(const Launch &launch, auto... stages) {
          return cuda::long_conv<float, Which, Log2Size>(launch, s, stages...);
        });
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
