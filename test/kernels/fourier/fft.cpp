#include "../harness.h"

#include SSMC_HEADER(fourier, fft)

namespace ssmc::test {
namespace {

constexpr double scale = 0.375;

/// The direct sums over rows of interleaved or real values.
Doubles transform(FftKind kind, FftShape s, const Doubles &in) {
  const Index n = s.size, bins = n / 2 + 1;
  const bool inverse = kind == FftKind::Inverse || kind == FftKind::ComplexToReal;
  Doubles cosines, sines, out;
  for (Index j = 0; j < n; ++j) {
    cosines.push_back(std::cos(2 * M_PI * double(j) / double(n)));
    sines.push_back(std::sin(2 * M_PI * double(j) / double(n)) * (inverse ? 1 : -1));
  }
  for (Index row = 0; row < s.rows; ++row) {
    const double *x = &in[row * (in.size() / s.rows)];
    Doubles re(n), im(n);
    for (Index j = 0; j < n; ++j) {
      const bool mirrored = kind == FftKind::ComplexToReal && j >= bins;
      const bool real =
          kind == FftKind::RealToComplex || (kind == FftKind::ComplexToReal && 2 * j % n == 0);
      re[j] = kind == FftKind::RealToComplex ? x[j] : x[2 * (mirrored ? n - j : j)];
      im[j] = real ? 0 : mirrored ? -x[2 * (n - j) + 1] : x[2 * j + 1];
    }
    for (Index k = 0; k < (kind == FftKind::RealToComplex ? bins : n); ++k) {
      double sum_re = 0, sum_im = 0;
      for (Index j = 0, power = 0; j < n; ++j, power += power + k < n ? k : k - n) {
        sum_re += re[j] * cosines[power] - im[j] * sines[power];
        sum_im += re[j] * sines[power] + im[j] * cosines[power];
      }
      out.push_back(scale * sum_re);
      if (kind != FftKind::ComplexToReal)
        out.push_back(scale * sum_im);
    }
  }
  return out;
}

template <class T, FftKind Kind>
void check(FftShape s) {
  describe("fft", {sizeof(T), Index(Kind), s.rows, s.size});
  const Index values = Kind == FftKind::RealToComplex   ? s.size
                       : Kind == FftKind::ComplexToReal ? s.size / 2 * 2 + 2
                                                        : 2 * s.size;
  const Tensor<T> in({1, s.rows, values});
  in.randomise();
  const Doubles before = in.values(), want = transform(Kind, s, before);
  for (const Threads threads : thread_counts()) {
    const Tensor<T> out({1, 1, Index(want.size())});
    run(threads, [&](const Launch &launch) {
      return target::fft<T, Kind>(launch, s, scale, in.on_device(), out.on_device());
    });
    expect_close(out.values(), want, tolerance<T>(5e-7, 1e-14));
    expect_close(in.values(), before, 0);
  }
}

template <class T>
void check_kinds(FftShape s) {
  check<T, FftKind::RealToComplex>(s);
  check<T, FftKind::ComplexToReal>(s);
  check<T, FftKind::Forward>(s);
  check<T, FftKind::Inverse>(s);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  std::vector<FftShape> shapes = {{1, 1},    {70, 256}, {37, 127}, {50, 254}, {1, 784}, {3, 1000},
                                  {1, 1009}, {2, 201},  {1, 4096}, {17, 118}, {1, 2310}};
  for (Index size = 1; size <= 36; ++size)
    shapes.push_back({size % 3 == 0 ? 2 : 19, size});
  for (const FftShape s : shapes) {
    check_kinds<float>(s);
    check_kinds<double>(s);
  }
  return report();
}
