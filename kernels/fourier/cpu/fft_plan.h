// The tables for a complex transform of one size. A size with a large prime factor takes
// Bluestein's algorithm: c * convolve(x * c, conj(c)), with the chirp c[j] = exp(-pi i j^2 / size).
#pragma once

#include "fourier/cpu/fft_passes.h"

namespace ssmc::cpu::fourier {

template <class T>
class Plan {
public:
  const Index size;
  /// The points that each buffer must hold: `size`, or the length of Bluestein's convolution.
  const Index padded;

  /// The plan for a size, made on first use and kept until the library is unloaded. Null if memory
  /// has run out. Threads that race may each add a plan; both are right.
  static const Plan *find(Index size) {
    static Cache cache;
    Plan *head = __atomic_load_n(&cache.head, __ATOMIC_ACQUIRE);
    for (const Plan *plan = head; plan; plan = plan->next)
      if (plan->size == size)
        return plan;
    Plan *plan = new Plan(size);
    if (!plan->build()) {
      delete plan;
      return nullptr;
    }
    do
      plan->next = head;
    while (!__atomic_compare_exchange_n(&cache.head, &head, plan, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE));
    return plan;
  }

  /// exp(-pi i k / size) for k up to size / 2, which joins the halves of a real transform.
  Complex<T> half_root(Index k) const { return half_roots[k]; }

  /// Transforms [size][rows] values. As with run_passes, `data` then names the result's buffer.
  [[gnu::noinline]] void forward(int rows, Planes<T> &data, Planes<T> &spare) const {
    if (padded == size)
      return run_passes(size, rows, roots, data, spare);
    multiply(data, chirp, size, rows);
    clear(data.re + size * rows, (padded - size) * rows);
    clear(data.im + size * rows, (padded - size) * rows);
    run_passes(padded, rows, roots, data, spare);
    multiply(data, response, padded, rows);
    data = data.swapped();
    run_passes(padded, rows, roots, data, spare);
    data = data.swapped();
    multiply(data, chirp, size, rows);
  }

  Plan(const Plan &) = delete;
  Plan &operator=(const Plan &) = delete;
  ~Plan() { __builtin_free(roots); }

private:
  struct Cache {
    Plan *head = nullptr;
    ~Cache() {
      while (const Plan *plan = head) {
        head = plan->next;
        delete plan;
      }
    }
  };

  explicit Plan(Index size)
      : size(size), padded(is_smooth(size) ? size : cheap_size(2 * size - 1)) {}

  /// The least size from `least` on that is a power of two times 1, 3 or 5.
  static Index cheap_size(Index least) {
    Index power = 8;
    while (power < least)
      power *= 2;
    return power / 8 * 5 >= least ? power / 8 * 5 : power / 4 * 3 >= least ? power / 4 * 3 : power;
  }

  [[gnu::noinline]] static void multiply(Planes<T> data, const Complex<T> *factors, Index count,
                                         int rows) {
    for (Index j = 0; j < count; ++j) {
      const Complex<T> factor = factors[j];
      SSMC_EACH (r, Run{rows})
        data.set(j * rows + r, data[j * rows + r] * factor);
    }
  }

  [[gnu::cold]] bool build() {
    const Index halves = size / 2 + 1, extra = padded == size ? 0 : size + padded;
    roots = static_cast<Complex<T> *>(__builtin_malloc((padded + halves + extra) * sizeof(*roots)));
    if (!roots)
      return false;
    half_roots = roots + padded;
    for (Index j = 0; j < padded; ++j)
      roots[j] = conjugate(unit_root<T>(j, padded));
    for (Index k = 0; k < halves; ++k)
      half_roots[k] = conjugate(unit_root<T>(k, 2 * size));
    if (padded == size)
      return true;

    chirp = half_roots + halves;
    response = chirp + size;
    T *memory = static_cast<T *>(__builtin_calloc(4 * padded, sizeof(T)));
    if (!memory)
      return false;
    Planes<T> data{memory, memory + padded}, spare = data + 2 * padded;
    for (Index j = 0; j < size; ++j) {
      chirp[j] = conjugate(unit_root<T>(j * j % (2 * size), 2 * size));
      data.set(j, conjugate(chirp[j]));
      data.set((padded - j) % padded, conjugate(chirp[j]));
    }
    run_passes(padded, 1, roots, data, spare);
    for (Index j = 0; j < padded; ++j)
      response[j] = scaled(data[j], T(1) / T(padded));
    __builtin_free(memory);
    return true;
  }

  /// One allocation, which `roots` owns.
  Complex<T> *roots = nullptr, *half_roots = nullptr, *chirp = nullptr, *response = nullptr;
  Plan *next = nullptr;
};

} // namespace ssmc::cpu::fourier
