#include "../convolution.h"

#include "conv/cuda/library_conv.h"

namespace ssmc::test {
namespace {

template <ConvResult Which, class T>
void check_result(const Convolution<T, 2, 2> &c, Index size) {
  const ConvShape s = c.s;
  describe("library_conv", {sizeof(T), Index(Which), size, s.batch, s.channels, s.inputs, s.taps,
                            s.outputs, s.offset});
  expect(least_transform(s) <= size, "the test's transform is too short");
  c.template check<Which>(
      c.direct(Which), [&](const Launch &launch, auto first, auto second, auto store) {
        return cuda::library_conv<T, Which>(launch, s, size, first, second, store);
      });
}

template <class T>
void check(ConvShape s, Index size) {
  const Convolution<T, 2, 2> c(s);
  check_result<ConvResult::Output>(c, size);
  check_result<ConvResult::Input>(c, size);
  check_result<ConvResult::Filter>(c, size);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Index size : {32, 45, 250, 1024})
    for (const ConvShape s : windows(size)) {
      check<float>(s, size);
      check<double>(s, size);
    }
  check<float>({1, 2, 20000, 21, 20000, 0}, 1 << 15);
  // The workspace holds only a few rows at a time: pieces of the batch, then of the channels.
  check<double>({5, 2, 2000, 9, 2000, 3}, 1 << 12);
  check<double>({1, 5, 2000, 9, 2000, 3}, 1 << 12);
  return report();
}
