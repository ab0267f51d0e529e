#include "../sequences.h"

#include SSMC_HEADER(attention, attention)
#include SSMC_HEADER(attention, attention_backward)

namespace ssmc::test {
namespace {

enum class Mask { None, Causal, Window, Ragged };

template <class In, bool Staged, int Features>
struct Case {
  using T = std::conditional_t<is_half<In>, float, In>;
  static constexpr double scale = 0.7;
  AttentionShape s;
  Rows<In> q{s.batch, s.heads, s.queries, s.depth}, k{s.batch, s.key_heads, s.keys, s.depth},
      v{s.batch, s.key_heads, s.keys, s.width}, dy{s.batch, s.heads, s.queries, s.width};
  Rows<int64_t> bounds{s.batch, 1, s.queries, 2};
  Rows<T> totals{s.batch, s.heads, s.queries, 2}, offsets{s.batch, s.heads, s.queries, 1};
  Tensor<T> staged{{s.batch * s.heads, s.queries, s.keys}, 2, 2};
  Expected<In> y{s.batch, s.heads, s.queries, s.width}, dq{s.batch, s.heads, s.queries, s.depth},
      dk{s.batch, s.key_heads, s.keys, s.depth}, dv{s.batch, s.key_heads, s.keys, s.width};

  void randomise(Mask mask) {
    for (const Rows<In> *x : {&q, &k, &v, &dy})
      x->randomise();
    for (Index i = 0; i < staged.plane; ++i) {
      staged.data()[i] = !Staged ? 0 : draw() > 0.8 ? -INFINITY : T(3 * draw());
      staged.data()[staged.plane + i] = !Staged ? 1 : draw() > 0.5 ? 0 : T(1.25);
    }
    const auto any_key = [&] { return std::floor((draw() + 1) / 2 * double(s.keys + 1)); };
    for (Index b = 0; b < s.batch; ++b)
      for (Index t = 0; t < s.queries; ++t) {
        bounds.set(b, 0, t, 0,
                   mask == Mask::Ragged             ? any_key()
                   : mask == Mask::Window && t > 20 ? double(t - 20)
                                                    : 0);
        bounds.set(b, 0, t, 1,
                   mask == Mask::Ragged
                       ? any_key()
                       : double(mask == Mask::None || t >= s.keys ? s.keys : t + 1));
      }
  }

  void add_query(Index b, Index h, Index t) {
    const Index shared = h / (s.heads / s.key_heads), line = b * s.heads + h;
    const auto first = Index(bounds.get(b, 0, t, 0)), stop = Index(bounds.get(b, 0, t, 1));
    Doubles weights(s.keys), changes(s.keys);
    double top = -INFINITY, total = 0, offset = 0;
    for (Index j = first; j < stop; ++j) {
      for (Index i = 0; i < s.depth; ++i)
        weights[j] += scale * q.get(b, h, t, i) * k.get(b, shared, j, i);
      top = std::fmax(top, weights[j] += staged(line, t, j));
    }
    for (Index j = first; j < stop; ++j)
      total += weights[j] = top == -INFINITY ? 0 : std::exp(weights[j] - top);
    for (Index j = first; j < stop; ++j) {
      const double kept = (weights[j] /= total == 0 ? 1 : total) * staged(line, t, j, 1);
      for (Index i = 0; i < s.width; ++i) {
        y.wanted(b, h, t, i) += kept * v.get(b, shared, j, i);
        dv.wanted(b, shared, j, i) += kept * dy.get(b, h, t, i);
        changes[j] += kept * dy.get(b, h, t, i) * v.get(b, shared, j, i);
      }
      offset += changes[j];
    }
    offsets.set(b, h, t, 0, offset);
    for (Index j = first; j < stop; ++j)
      for (Index i = 0; i < s.depth; ++i) {
        const double slope = scale * (changes[j] - weights[j] * offset);
        dq.wanted(b, h, t, i) += slope * k.get(b, shared, j, i);
        dk.wanted(b, shared, j, i) += slope * q.get(b, h, t, i);
      }
  }

#ifdef __CUDACC__
#define SSMC_ATTENTION(kernel) target::kernel<Staged, Staged, Features>
#else
#define SSMC_ATTENTION(kernel) target::kernel<Staged, Staged>
#endif

  void check(bool gradients) {
    for (Index row = 0; row < s.batch * s.heads * s.queries; ++row)
      add_query(row / s.queries / s.heads, row / s.queries % s.heads, row % s.queries);
    const double allowed = std::is_same_v<In, BFloat> ? 4e-3
                           : is_half<In>              ? 5e-4
                                                      : tolerance<T>(2e-6, 1e-14);
    const Load<T, 2, 2> scores{staged};
    for (const Threads threads : thread_counts()) {
      run(threads, [&](const Launch &launch) {
        return SSMC_ATTENTION(attention)(launch, s, scale, q.in(), k.in(), v.in(), bounds.in(),
                                         y.out(), totals.out(), scores);
      });
      y.check(allowed);
      if (!gradients)
        continue;
      run(threads, [&](const Launch &launch) {
        return SSMC_ATTENTION(attention_backward)(launch, s, scale, q.in(), k.in(), v.in(),
                                                  bounds.in(), totals.in(), dy.in(), offsets.in(),
                                                  dq.out(), dk.out(), dv.out(), scores);
      });
      for (const Expected<In> *gradient : {&dq, &dk, &dv})
        gradient->check(allowed);
    }
  }
};

template <class In, bool Staged, int Features>
void check(AttentionShape s, Mask mask) {
  describe("attention", {sizeof(In), Staged, Index(mask), s.heads, s.queries, s.keys, s.depth});
  Case<In, Staged, Features> all{s};
  all.randomise(mask);
  all.check(true);
}

template <class In, bool Staged, int Features>
void check_masks() {
  constexpr Index f = Features;
  check<In, Staged, Features>({2, 2, 1, 70, 37, f - 13, 3}, Mask::Causal);
  check<In, Staged, Features>({1, 1, 1, 5, 131, f, f}, Mask::None);
  check<In, Staged, Features>({1, 2, 2, 45, 67, 1, f - 1}, Mask::Ragged);
  check<In, Staged, Features>({1, 1, 1, 140, 140, 8, 8}, Mask::Window);
  if (on_cpu)
    for (const Mask mask : {Mask::None, Mask::Causal, Mask::Window, Mask::Ragged})
      check<In, Staged, Features>({2, 4, 2, 413, 590, 20, 33}, mask);
}

/// The comparison requires NaN in the same places: at no earlier step, and in no other feature.
void check_later_steps_have_no_effect() {
  describe("attention with a late infinity and NaN");
  Case<float, false, 32> all{{1, 1, 1, 40, 40, 4, 5}};
  all.randomise(Mask::Causal);
  all.v.set(0, 0, 17, 1, INFINITY);
  all.k.set(0, 0, 33, 2, NAN);
  all.check(false);
}

} // namespace
} // namespace ssmc::test

int main() {
  using namespace ssmc;
  using namespace ssmc::test;
  check_masks<float, false, 32>();
  check_masks<BFloat, true, 64>();
  if constexpr (on_cpu) {
    check_masks<std::conditional_t<on_cpu, double, float>, true, 32>();
  } else {
    check<float, true, 128>({1, 2, 1, 35, 35, 100, 128}, Mask::Causal);
    check<Half, false, 256>({1, 2, 1, 35, 35, 256, 130}, Mask::Causal);
  }
  check_later_steps_have_no_effect();
  return report();
}
