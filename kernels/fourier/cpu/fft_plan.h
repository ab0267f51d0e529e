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

  /// It has no tables until `build`.
  explicit Plan(Index size) : size(size), padded(is_smooth(size) ? size : most_padded(size)) {}

  /// No plan of at most this size has a larger `padded`.
  static Index most_padded(Index size) { return cheap_size(2 * size - 1); }

  /// No plan of at most this size has larger tables.
  static Index most_table_bytes(Index size) {
    return (2 * most_padded(size) + size / 2 + 1 + size) * sizeof(Complex<T>);
  }

  Index table_bytes() const {
    return (padded + size / 2 + 1 + (padded == size ? 0 : size + padded)) * sizeof(Complex<T>);
  }

  /// The values that `build` works in.
  Index spare_values() const { return padded == size ? 0 : 4 * padded; }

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

  /// Fills `tables`, which must then outlive the plan.
  [[gnu::noinline]] void build(void *tables, T *memory) {
    const Index halves = size / 2 + 1;
    roots = static_cast<Complex<T> *>(tables);
    half_roots = roots + padded;
    for (Index j = 0; j < padded; ++j)
      roots[j] = conjugate(unit_root<T>(j, padded));
    for (Index k = 0; k < halves; ++k)
      half_roots[k] = conjugate(unit_root<T>(k, 2 * size));
    if (padded == size)
      return;

    chirp = half_roots + halves;
    response = chirp + size;
    clear(memory, spare_values());
    Planes<T> data{memory, memory + padded}, spare = data + 2 * padded;
    for (Index j = 0; j < size; ++j) {
      chirp[j] = conjugate(unit_root<T>(j * j % (2 * size), 2 * size));
      data.set(j, conjugate(chirp[j]));
      data.set((padded - j) % padded, conjugate(chirp[j]));
    }
    run_passes(padded, 1, roots, data, spare);
    for (Index j = 0; j < padded; ++j)
      response[j] = scaled(data[j], T(1) / T(padded));
  }

private:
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

  Complex<T> *roots = nullptr, *half_roots = nullptr, *chirp = nullptr, *response = nullptr;
};

/// A plan that owns its tables, among the resources of a launch.
template <class T>
class KeptPlan : Resource {
public:
  static const Plan<T> *find(Resource **list, Index size) {
    Resource *each = list ? __atomic_load_n(list, __ATOMIC_ACQUIRE) : nullptr;
    for (; each; each = each->next)
      if (each->kind == &tag && static_cast<KeptPlan *>(each)->plan.size == size)
        return &static_cast<KeptPlan *>(each)->plan;
    return nullptr;
  }

  /// Returns false if memory has run out. Threads that race may each add a plan; both are right.
  [[gnu::cold]] static bool add(Resource **list, Index size) {
    auto *const kept = new KeptPlan(size);
    T *const spare =
        static_cast<T *>(__builtin_malloc((kept->plan.spare_values() + 1) * sizeof(T)));
    const bool allocated = kept->tables && spare;
    if (allocated) {
      kept->plan.build(kept->tables, spare);
      kept->next = __atomic_load_n(list, __ATOMIC_ACQUIRE);
      while (!__atomic_compare_exchange_n(list, &kept->next, static_cast<Resource *>(kept), false,
                                          __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
      }
    } else {
      release(kept);
    }
    __builtin_free(spare);
    return allocated;
  }

private:
  static inline char tag; ///< Its address identifies this kind of resource.

  explicit KeptPlan(Index size) : Resource{&tag, release}, plan(size) {}

  static void release(Resource *resource) {
    auto *const kept = static_cast<KeptPlan *>(resource);
    __builtin_free(kept->tables);
    delete kept;
  }

  Plan<T> plan;
  void *tables = __builtin_malloc(plan.table_bytes());
};

} // namespace ssmc::cpu::fourier
