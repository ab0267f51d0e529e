// The functions and conversions of stage.h, called from a stage so that they are vectorised.
#include "../harness.h"

#include SSMC_HEADER(pointwise, map)

#include <algorithm>
#include <limits>

namespace ssmc::test {
namespace {

template <class From, class To, class Function>
struct Apply {
  static constexpr int inner = 2, inputs = 0, outputs = 0, width = 4;
  const From *first, *second;
  To *result;

  template <class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index, Index, Index c2, In, Out) const {
    const auto x = read(run, first + c2), y = read(run, second + c2);
    auto z = write(run, result + c2);
    SSMC_EACH (v, run) {
      z.set(v, Function::apply(x[v], y[v]));
    }
    z.finish();
  }
};

template <class Function, class From, class To>
void apply(const std::vector<From> &first, const std::vector<From> &second,
           const Tensor<To> &result) {
  const Tensor<From> x(result.extents), y(result.extents);
  std::copy(first.begin(), first.end(), x.data());
  std::copy(second.begin(), second.end(), y.data());
  run({1, 1}, [&](const Launch &launch) {
    return target::map(launch, result.extents,
                       Apply<From, To, Function>{x.on_device(), y.on_device(), result.on_device()});
  });
}

/// Every pair of special values, then values of every size, then dense samples where curves bend.
template <class T>
struct Arguments {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x, y;

  Arguments() {
    const T special[] = {0,
                         Limits::denorm_min(),
                         Limits::min(),
                         0.5,
                         1,
                         1.5,
                         2.5,
                         88.7,
                         104,
                         Limits::max(),
                         T(INFINITY),
                         Limits::quiet_NaN()};
    for (const T a : special)
      for (const T b : special)
        for (int signs = 0; signs < 4; ++signs)
          add(signs & 1 ? -a : a, signs & 2 ? -b : b);
    for (int i = 0; i < (on_cpu ? 20000 : 1000); ++i) {
      add(std::ldexp(draw(), int(draw() * 150)), draw() * 4);
      for (const double reach : {1.0, 5.0, 110.0})
        add(draw() * reach, draw() * reach);
    }
  }

  void add(double a, double b) {
    x.push_back(T(a));
    y.push_back(T(b));
  }
};

/// The error in units of the last place. A NaN, an infinity or a zero's sign must be exact.
template <class T>
double ulps(T got, long double want, bool signed_zero) {
  const T rounded = T(want);
  if (!std::isfinite(rounded) || !std::isfinite(got))
    return got == rounded || (std::isnan(got) && std::isnan(rounded)) ? 0 : INFINITY;
  if (signed_zero && want == 0 && std::signbit(got) != std::signbit(rounded))
    return INFINITY;
  const T size = std::fabs(rounded), unit = size - std::nextafter(size, T(-1));
  return double(std::fabs(got - want) / unit);
}

template <class T, class Function>
void check(const char *name, double bound, bool signed_zero) {
  static const Arguments<T> arguments;
  const Tensor<T> result({1, 1, Index(arguments.x.size())});
  apply<Function>(arguments.x, arguments.y, result);
  double worst = 0, where = 0;
  for (Index i = 0; i < result.size; ++i) {
    const long double want = Function::reference(arguments.x[i], arguments.y[i]);
    const double error = ulps(result.data()[i], want, signed_zero);
    where = error > worst ? arguments.x[i] : where;
    worst = error > worst ? error : worst;
  }
  describe(name, {sizeof(T)});
  expect(worst <= bound, "error in ulps", worst);
  expect(worst <= bound, "at the argument", where);
}

#define FUNCTION(name, call, formula)                                                              \
  struct name##_function {                                                                         \
    template <class T>                                                                             \
    static SSMC_INLINE T apply(T x, [[maybe_unused]] T y) {                                        \
      return call;                                                                                 \
    }                                                                                              \
    static long double reference(long double x, [[maybe_unused]] long double y) {                  \
      return formula;                                                                              \
    }                                                                                              \
  };
#define UNARY(name) FUNCTION(name, ssmc::name(x), std::name(x))
#define BINARY(name) FUNCTION(name, ssmc::name(x, y), std::name(x, y))
#define CHECK(name, bound, signed_zero)                                                            \
  check<float, name##_function>(#name, bound, signed_zero);                                        \
  check<double, name##_function>(#name, bound, signed_zero);

// clang-format off
#define EXACT(X) X(floor) X(ceil) X(trunc) X(abs)
#define CLOSE(X) X(exp) X(expm1) X(log) X(log1p) X(sqrt) X(sin) X(cos) X(tan) X(asin) X(acos) \
  X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc) X(exp2) X(log2) X(log10)
#define CLOSE_BINARY(X) X(atan2) X(hypot) X(pow)
EXACT(UNARY) CLOSE(UNARY) CLOSE_BINARY(BINARY) BINARY(fmod)
FUNCTION(round, ssmc::round(x), std::nearbyint(x))
FUNCTION(rsqrt, ssmc::rsqrt(x), 1 / std::sqrt(x))
FUNCTION(sigmoid, ssmc::sigmoid(x), 1 / (1 + std::exp(-x)))
FUNCTION(maximum, ssmc::maximum(x, y), std::isunordered(x, y) ? NAN : std::fmax(x, y))
FUNCTION(minimum, ssmc::minimum(x, y), std::isunordered(x, y) ? NAN : std::fmin(x, y))
FUNCTION(copy, x, x)

void check_functions() {
#define CHECK_EXACT(name) CHECK(name, 0, true)
#define CHECK_CLOSE(name) CHECK(name, 4, true)
  EXACT(CHECK_EXACT) CHECK_EXACT(round) CHECK_EXACT(fmod)
  CLOSE(CHECK_CLOSE) CLOSE_BINARY(CHECK_CLOSE) CHECK_CLOSE(rsqrt) CHECK_CLOSE(sigmoid)
  CHECK(maximum, 0, false) CHECK(minimum, 0, false)
}
// clang-format on

/// The value of a 16-bit format's magnitude bits, with infinity as the next power of two.
double decode(int bits, int fraction_bits) {
  const int exponent = bits >> fraction_bits, bias = (1 << (14 - fraction_bits)) - 1;
  const int fraction =
      (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(fraction, (exponent > 0 ? exponent : 1) - bias - fraction_bits);
}

/// Widens every bit pattern, and narrows each value, each tie and the floats beside each tie.
template <class T>
void check_conversions(int fraction_bits) {
  describe("conversions", {fraction_bits});
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  std::vector<T> patterns;
  std::vector<float> floats;
  Doubles widened, narrowed;
  for (int bits = 0; bits < 0x10000; ++bits) {
    const int magnitude = bits & 0x7fff;
    const double sign = bits & 0x8000 ? -1 : 1;
    const auto value = [&](int m) {
      return sign * (m < infinity ? decode(m, fraction_bits) : m == infinity ? INFINITY : NAN);
    };
    patterns.push_back(T{uint16_t(bits)});
    widened.push_back(value(magnitude));
    floats.push_back(float(value(magnitude)));
    narrowed.push_back(value(magnitude));
    if (magnitude >= infinity)
      continue;
    const auto tie =
        float(sign * (decode(magnitude, fraction_bits) + decode(magnitude + 1, fraction_bits)) / 2);
    floats.insert(floats.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
    narrowed.insert(narrowed.end(),
                    {value(magnitude), value(magnitude + magnitude % 2), value(magnitude + 1)});
  }
  for (const uint32_t payload : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    floats.push_back(0);
    std::memcpy(&floats.back(), &payload, sizeof payload);
    narrowed.push_back(NAN);
  }

  const Tensor<float> wide({1, 1, Index(patterns.size())});
  apply<copy_function>(patterns, patterns, wide);
  expect_close(wide.values(), widened, 0);
  const Tensor<T> small({1, 1, Index(floats.size())});
  apply<copy_function>(floats, floats, small);
  expect_close(small.values(), narrowed, 0);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_functions();
  check_conversions<Half>(10);
  check_conversions<BFloat>(7);
  return report();
}
