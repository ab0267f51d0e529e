#include "../harness.h"

#include SSMC_HEADER(pointwise, map)

namespace ssmc::test {
namespace {

/// Mixes every kind of access: contiguous, strided, constant along the run, and five types.
struct Body {
  static constexpr int inner = 2, inputs = 0, outputs = 0, width = 8;
  View<BFloat> x;
  View<double> turned;
  View<uint8_t> mask;
  View<float> bias, y;
  View<int64_t> turned_index;
  View<Half> total;

  template <class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In, Out) const {
    const float b = *bias.at(0, 0, c1, 0);
    const auto x0 = read(run, static_cast<const BFloat *>(x.at(0, c0, c1, c2)));
    const auto x1 = read(run, static_cast<const double *>(turned.at(0, c0, c1, c2)), turned.s2);
    const auto x2 = read(run, reinterpret_cast<const bool *>(mask.at(0, c0, c1, c2)));
    const auto x3 = read(run, static_cast<const Half *>(total.at(0, c0, c1, c2)));
    auto y0 = write(run, y.at(0, c0, c1, c2));
    auto y1 = write(run, turned_index.at(0, c0, c1, c2), turned_index.s2);
    auto y2 = write(run, total.at(0, c0, c1, c2));
    SSMC_EACH (v, run) {
      const float active = ssmc::tanh(x0[v] + b), other = float(x1[v]);
      y0.set(v, x2[v] ? active : other);
      y1.set(v, c0 + 7 * c1 + 1000 * (c2 + v));
      y2.set(v, x3[v] + 1.0F);
    }
    y0.finish();
    y1.finish();
    y2.finish();
  }
};

void check(Extents e, Threads threads) {
  describe("map", {e.c0, e.c1, e.c2, threads.used});
  const Tensor<BFloat> x(e);
  const Tensor<double> turned(e, 1);
  const Tensor<uint8_t> mask(e);
  const Tensor<float> bias({1, e.c1, 1}), y(e);
  const Tensor<int64_t> index(e, 1);
  const Tensor<Half> total(e);
  x.randomise();
  turned.randomise();
  mask.randomise(1, 1);
  bias.randomise();
  total.randomise(0);
  run(threads, [&](const Launch &launch) {
    return target::map(launch, e, Body{x, turned, mask, bias, y, index, total});
  });

  Doubles want_y, want_index;
  for (Index i = 0; i < e.c0; ++i)
    for (Index j = 0; j < e.c1; ++j)
      for (Index k = 0; k < e.c2; ++k) {
        want_y.push_back(mask.at(i, j, k) ? std::tanh(x(i, j, k) + bias(0, j, 0))
                                          : turned(i, j, k));
        want_index.push_back(double(i + 7 * j + 1000 * k));
      }
  expect_close(y.values(), want_y, 3e-7);
  expect_close(index.values(), want_index, 0);
  expect_close(total.values(), Doubles(total.size, 1), 0);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  for (const Threads threads : thread_counts())
    for (const Extents e : {Extents{1, 1, 1},
                            {1, 1, 70001},
                            {1, 300, 128},
                            {3, 7, 1301},
                            {101, 83, 3},
                            {30011, 1, 1},
                            {2, 5, 64}})
      check(e, threads);
  return report();
}
