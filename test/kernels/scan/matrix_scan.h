// A matrix scan with its operands, the results that a plain loop gives, and their comparison.
#pragma once

#include "../sequences.h"

#include SSMC_HEADER(scan, matrix_scan)
#include SSMC_HEADER(scan, matrix_scan_backward)

#include <utility>

namespace ssmc::test {

/// The kernels that take one step at a time. Those of a GPU take at most `Keys` keys.
template <int Keys>
struct Recurrent {
  static constexpr bool rounds_operands = false;
#ifdef __CUDACC__
  template <Decay Mode, bool Erases, class X, class T, class E>
  static constexpr auto forward = cuda::matrix_scan<Mode, Erases, Keys, X, T, E, T>;
  template <Decay Mode, bool Erases, class X, class T, class E>
  static constexpr auto backward = cuda::matrix_scan_backward<Mode, Erases, Keys, X, T, E, T>;
#else
  template <Decay Mode, bool Erases, class X, class T, class E>
  static constexpr auto forward = cpu::matrix_scan<Mode, Erases, X, T, E, T>;
  template <Decay Mode, bool Erases, class X, class T, class E>
  static constexpr auto backward = cpu::matrix_scan_backward<Mode, Erases, X, T, E, T>;
#endif
};

template <Decay Mode, bool Erases, class X, class T, class Kernels = Recurrent<32>>
struct MatrixScan {
  static constexpr bool has_rates = Mode == Decay::Rates;
  using E = std::conditional_t<has_rates, T, X>;

  MatrixScanShape s;
  bool shares_keys = false;
  Index decays = Mode == Decay::Head ? 1 : has_rates ? s.values : s.keys;
  Index chunks = (s.length + s.chunk - 1) / s.chunk;

  template <class Tensor>
  Tensor steps(Index features, bool shared = false) const {
    return {s.batch, shared ? 1 : s.heads, s.length, features};
  }
  template <class Tensor>
  Tensor states(Index count = 1) const {
    return {s.batch, s.heads, count * s.keys, s.values};
  }
  template <class Tensor>
  Tensor extras() const {
    return has_rates ? Tensor{1, s.heads, s.keys, s.values} : steps<Tensor>(s.keys);
  }

  Rows<X> q = steps<Rows<X>>(s.keys, shares_keys), k = steps<Rows<X>>(s.keys, shares_keys);
  Rows<X> v = steps<Rows<X>>(s.values), dy = steps<Rows<X>>(s.values);
  Rows<T> decay = steps<Rows<T>>(decays), initial = states<Rows<T>>(), dlast = states<Rows<T>>();
  Rows<E> extra = extras<Rows<E>>();
  Expected<X> y = steps<Expected<X>>(s.values), dv = steps<Expected<X>>(s.values);
  Expected<X> dq = steps<Expected<X>>(s.keys), dk = steps<Expected<X>>(s.keys);
  Expected<T> last = states<Expected<T>>(), checkpoints = states<Expected<T>>(chunks);
  Expected<T> ddecay = steps<Expected<T>>(decays), dinitial = states<Expected<T>>();
  Expected<E> dextra = extras<Expected<E>>();

  /// Decays lie in [0.8, 1), or with rates in (0.01, 1].
  void randomise() const {
    for (const Rows<X> *x : {&q, &v, &dy})
      x->randomise();
    k.randomise(1 / std::sqrt(double(s.keys)));
    initial.randomise();
    dlast.randomise();
    decay.randomise(0.1, has_rates ? 0.1 : 0.9);
    extra.randomise(has_rates ? 10 : 0.3 / std::sqrt(double(s.keys)), has_rates ? -10 : 0);
  }

  double factor(Index b, Index h, Index t, Index i, Index j) const {
    return has_rates ? std::exp(decay.get(b, h, t, j) * extra.get(0, h, i, j))
                     : decay.get(b, h, t, i % decays);
  }
  bool erases(Index b, Index h, Index t, Index i) const {
    return Erases && (factor(b, h, t, i, 0) != 0 || extra.get(b, h, t, i) != 0);
  }
  static double decayed(double d, double x) { return d == 0 ? 0 : d * x; }

  /// Runs column j of one head forward and backward, keeping every state. With `autocast`, it
  /// rounds where eager would: the state as a product reads it, and each value that is made of
  /// features.
  void loop(Index b, Index h, Index j, bool autocast) {
    const auto half = [&](double x) { return autocast ? to_double(from_double<X>(x)) : x; };
    Doubles all((s.length + 1) * s.keys), u(s.length), g(s.keys);
    const auto state = [&](Index t, Index i) -> double & { return all[t * s.keys + i]; };
    for (Index i = 0; i < s.keys; ++i)
      state(0, i) = initial.get(b, h, i, j);
    for (Index t = 0; t < s.length; ++t) {
      double found = 0;
      for (Index i = 0; i < s.keys; ++i)
        if (erases(b, h, t, i))
          found += extra.get(b, h, t, i) * half(state(t, i));
      u[t] = half(v.get(b, h, t, j) - half(found));
      for (Index i = 0; i < s.keys; ++i) {
        state(t + 1, i) =
            decayed(factor(b, h, t, i, j), state(t, i)) + half(k.get(b, h, t, i) * u[t]);
        y.wanted(b, h, t, j) += q.get(b, h, t, i) * half(state(t + 1, i));
      }
    }
    for (Index i = 0; i < s.keys; ++i) {
      for (Index chunk = 0; chunk < chunks; ++chunk)
        checkpoints.wanted(b, h, chunk * s.keys + i, j) = state(chunk * s.chunk, i);
      last.wanted(b, h, i, j) = state(s.length, i);
      g[i] = dlast.get(b, h, i, j);
    }
    for (Index t = s.length - 1; t >= 0; --t) {
      double &du = dv.wanted(b, h, t, j);
      for (Index i = 0; i < s.keys; ++i) {
        g[i] += half(q.get(b, h, t, i) * dy.get(b, h, t, j));
        dq.wanted(b, h, t, i) += half(state(t + 1, i)) * dy.get(b, h, t, j);
        dk.wanted(b, h, t, i) += half(half(g[i]) * u[t]);
        du += half(k.get(b, h, t, i) * half(g[i]));
      }
      du = half(du);
      for (Index i = 0; i < s.keys; ++i) {
        const double d = factor(b, h, t, i, j),
                     dd = g[i] * (has_rates ? decayed(d, state(t, i)) : state(t, i));
        g[i] = decayed(d, g[i]);
        if (has_rates) {
          ddecay.wanted(b, h, t, j) += dd * extra.get(0, h, i, j);
          dextra.wanted(0, h, i, j) += dd * decay.get(b, h, t, j);
        } else {
          ddecay.wanted(b, h, t, i % decays) += dd;
        }
        if (Erases)
          dextra.wanted(b, h, t, i) -= half(state(t, i)) * du;
        if (erases(b, h, t, i))
          g[i] -= half(extra.get(b, h, t, i) * du);
      }
    }
    for (Index i = 0; i < s.keys; ++i)
      dinitial.wanted(b, h, i, j) = g[i];
  }

  void forward(Threads threads, MatrixScanShape shape) const {
    run(threads, [&](const Launch &launch) {
      return Kernels::template forward<Mode, Erases, X, T, E>(
          launch, shape, q.in(), k.in(), v.in(), decay.in(), extra.in(), initial.in(), y.out(),
          last.out(), checkpoints.out());
    });
  }

  void backward(Threads threads) const {
    run(threads, [&](const Launch &launch) {
      return Kernels::template backward<Mode, Erases, X, T, E>(
          launch, s, q.in(), k.in(), v.in(), decay.in(), extra.in(), checkpoints.in(), dy.in(),
          dlast.in(), dq.out(), dk.out(), dv.out(), ddecay.out(), dextra.out(), dinitial.out());
    });
  }

  static constexpr double wide = tolerance<T>(2e-6, 1e-14);
  static constexpr double narrow = std::is_same_v<X, T>      ? wide
                                   : std::is_same_v<X, Half> ? 5e-4
                                                             : 4e-3;

  /// Fills in what the results should be. Kernels that round their operands are held to eager.
  void loop() {
    const auto all = [&](bool autocast) {
      for (Index at = 0; at < s.batch * s.heads * s.values; ++at)
        loop(at / s.values / s.heads, at / s.values % s.heads, at % s.values, autocast);
    };
    if (Kernels::rounds_operands) {
      all(true);
      [](auto &...x) {
        ((x.eager = std::exchange(x.want, Doubles(x.size))), ...);
      }(y, dq, dk, dv, last, checkpoints, ddecay, dinitial, dextra);
    }
    all(false);
  }

  void check() {
    loop();
    for (const Threads threads : thread_counts()) {
      forward(threads, s);
      backward(threads);
      for (const Expected<X> *x : {&y, &dq, &dk, &dv})
        x->check(narrow);
      for (const Expected<T> *x : {&last, &checkpoints, &ddecay, &dinitial})
        x->check(wide);
      if (has_rates || Erases)
        dextra.check(has_rates ? wide : narrow);
    }
    check_without_checkpoints();
  }

  void check_without_checkpoints() const {
    forward(thread_counts().back(), {s.batch, s.heads, s.length, s.keys, s.values, 0});
    y.check(narrow);
    last.check(wide);
    expect_close(checkpoints.values(), Doubles(checkpoints.size, NAN), 0);
  }
};

} // namespace ssmc::test
