#include "../convolution.h"

#include "conv/cuda/tensor_conv.h"

namespace ssmc::test {
namespace {

template <int Log2Size>
void check(const Convolution<float, 2, 2> &c) {
  const auto kernel = [&]<ConvResult Which>(const Launch &launch, auto... stages) {
    return cuda::tensor_conv<float, Which, Log2Size>(launch, c.s, stages...);
  };
  c.check_all<Log2Size>("tensor_conv", kernel, 1.5e-3);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  using Problem = Convolution<float, 2, 2>;
  for (ConvShape s : windows(1 << 11)) {
    s.channels = s.channels % 3 + 1;
    check<11>(Problem(s));
  }
  check<12>(Problem({2, 1, 2039, 2039, 2039, 0}));
  check<13>(Problem({1, 1, 4093, 8185, 4093, 4092}));

  // Constant rows put all their energy in one bin, and these sizes are outside float16's range.
  const Problem extreme({2, 1, 4096, 4096, 4096, 0});
  extreme.u.randomise(0, 3e12);
  extreme.k.randomise(0, 1e-9);
  extreme.y.randomise(0, 7e-15);
  check<13>(extreme);
  const Problem silent({2, 1, 1000, 1000, 1000, 0});
  silent.u.randomise(0);
  check<11>(silent);
  return report();
}
