// What the template tests share. They are built for the CPU, and with -DSSMC_TARGET=cuda for the
// emulator or a GPU, where each tensor has a copy in device memory.
#pragma once

#ifndef SSMC_TARGET
#define SSMC_TARGET cpu
#endif
#define SSMC_QUOTE(text) #text
#define SSMC_EXPAND_QUOTE(text) SSMC_QUOTE(text)
// clang-format off
// NOLINTNEXTLINE(bugprone-macro-parentheses): a path
#define SSMC_HEADER(family, name) SSMC_EXPAND_QUOTE(family/SSMC_TARGET/name.h)
// clang-format on

#include SSMC_HEADER(support, stage)
#include "support/cpu/numbers.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <vector>

namespace ssmc::test {

namespace target = ssmc::SSMC_TARGET;

/// Guards the cases that only apply to the CPU, or that are too large for the emulator.
constexpr bool on_cpu = SSMC_EXPAND_QUOTE(SSMC_TARGET)[1] == 'p';

/// Expected values, in the order of their Tensor's coordinates.
using Doubles = std::vector<double>;

inline char current_case[256];
inline int checks = 0, failures = 0;
/// A hash of every result, with which two runs can be compared bit for bit.
inline uint64_t digest = 0;

/// Names the case that later failures belong to.
inline void describe(const char *name, std::initializer_list<Index> numbers = {}) {
  size_t used = std::snprintf(current_case, sizeof current_case, "%s", name);
  for (const Index number : numbers)
    used += std::snprintf(current_case + used, sizeof current_case - used, " %ld", long(number));
}

inline void expect(bool holds, const char *what, double value = 0) {
  ++checks;
  if (!holds && ++failures <= 50)
    std::printf("FAILED %s: %s (%.9g)\n", current_case, what, value);
}

/// The exit status of a test program.
inline int report() {
  std::printf("%d checks, %d failed, digest %016lx\n", checks, failures, (unsigned long)digest);
  return failures > 0 || checks == 0;
}

/// Uniform on [-1, 1), and the same sequence in every run.
inline double draw() {
  static uint64_t counter = 0;
  return double(scramble(++counter * 0x9e3779b97f4a7c15ULL) >> 11) * 0x1p-52 - 1;
}

#ifdef __CUDACC__
inline void require(cudaError_t error) {
  if (error == cudaSuccess)
    return;
  std::printf("FAILED %s: %s\n", current_case, cudaGetErrorString(error));
  std::exit(1);
}

inline unsigned char *device_copy_of(unsigned char *, size_t bytes) {
  unsigned char *memory = nullptr;
  require(cudaMalloc(&memory, bytes));
  return memory;
}
inline void release(void *memory) { require(cudaFree(memory)); }

/// The source is then poisoned, so that using host memory on the device fails in the emulator too.
inline void upload(void *device, void *host, size_t bytes) {
  require(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
  std::memset(host, 0xff, bytes);
}
inline void download(void *host, void *device, size_t bytes) {
  require(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
  require(cudaMemset(device, 0xff, bytes));
}
#else
inline unsigned char *device_copy_of(unsigned char *host, size_t) { return host; }
inline void release(void *) {}
inline void upload(void *, void *, size_t) {}
inline void download(void *, void *, size_t) {}
#endif

/// `widen` and `narrow` for the host, which cannot call a GPU's.
template <class T>
double to_double(T x) {
  if constexpr (std::is_same_v<T, Half>)
    return cpu::half_to_float(x.bits);
  else if constexpr (std::is_same_v<T, BFloat>)
    return cpu::bfloat_to_float(x.bits);
  else
    return double(x);
}

template <class T>
T from_double(double x) {
  if constexpr (std::is_same_v<T, Half>)
    return {cpu::float_to_half(float(x))};
  else if constexpr (std::is_same_v<T, BFloat>)
    return {cpu::float_to_bfloat(float(x))};
  else
    return T(x);
}

/// Memory between two guard zones. All of it starts as 0xff bytes, which is NaN in every
/// floating-point type, so a stray read shows in the result and a stray write in the guards.
class Guarded {
public:
  /// The memory starts `misalignment` bytes after a multiple of 256.
  explicit Guarded(size_t bytes, size_t misalignment = 0)
      : first(guard + misalignment), last(first + bytes), total((last + guard + 255) / 256 * 256),
        memory(static_cast<unsigned char *>(std::aligned_alloc(256, total))),
        device(device_copy_of(memory, total)) {
    std::memset(memory, 0xff, total);
    all.push_back(this);
  }
  Guarded(const Guarded &) = delete;
  Guarded &operator=(const Guarded &) = delete;

  ~Guarded() {
    bool intact = true;
    for (size_t i = 0; i < guard; ++i)
      intact = intact && memory[first - 1 - i] == 0xff && memory[last + i] == 0xff;
    expect(intact, "a guard zone was overwritten");
    std::erase(all, this);
    release(device);
    std::free(memory);
  }

  void *data() const { return memory + first; }
  void *on_device() const { return device + first; }

  /// Calls `work` while all tensors are on the device, and waits for it.
  template <class Work>
  static Status on_device(const Work &work) {
    for (const Guarded *each : all)
      upload(each->device, each->memory, each->total);
    const Status status = work();
    for (const Guarded *each : all)
      download(each->memory, each->device, each->total);
    return status;
  }

private:
  static constexpr size_t guard = 4096;
  size_t first, last, total;
  unsigned char *memory, *device;
  static inline std::vector<const Guarded *> all;
};

/// The address of each of a stage's values.
template <class T>
struct View {
  T *data;
  Index plane, s0, s1, s2;
  SSMC_ANYWHERE T *at(int k, Index c0, Index c1, Index c2) const {
    return data + k * plane + c0 * s0 + c1 * s1 + c2 * s2;
  }
};

/// `planes` dense arrays over three coordinates, contiguous along `inner`. Those with an odd count
/// of elements are aligned to their type and no more.
template <class T>
class Tensor {
public:
  const Extents extents;
  const Index plane, size;

  explicit Tensor(Extents e, int inner = 2, int planes = 1)
      : extents(e), plane(e.c0 * e.c1 * e.c2), size(planes * plane),
        memory(size * sizeof(T), size % 2 * sizeof(T)),
        view{static_cast<T *>(memory.data()), plane, e.c1 * e.c2, inner == 2 ? e.c2 : 1,
             inner == 2 ? 1 : e.c1} {}

  T *data() const { return view.data; }
  /// These two give device addresses. The other members are for the host.
  T *on_device() const { return static_cast<T *>(memory.on_device()); }
  operator View<T>() const { return {on_device(), view.plane, view.s0, view.s1, view.s2}; }
  T &at(Index c0, Index c1, Index c2, int k = 0) const { return *view.at(k, c0, c1, c2); }
  double operator()(Index c0, Index c1, Index c2, int k = 0) const {
    return to_double(at(c0, c1, c2, k));
  }

  void randomise(double scale = 1, double shift = 0) const {
    for (Index i = 0; i < size; ++i)
      data()[i] = from_double<T>(draw() * scale + shift);
  }

  /// In the order (plane, c0, c1, c2), whatever the layout.
  Doubles values() const {
    Doubles all(size);
    double *next = all.data();
    for (int k = 0; k < size / plane; ++k)
      for (Index c0 = 0; c0 < extents.c0; ++c0)
        for (Index c1 = 0; c1 < extents.c1; ++c1)
          for (Index c2 = 0; c2 < extents.c2; ++c2)
            *next++ = (*this)(c0, c1, c2, k);
    return all;
  }

private:
  Guarded memory;
  View<T> view;
};

/// Checks the relative L2 error. Infinities and NaN must be in the same places.
inline void expect_close(const Doubles &got, const Doubles &want, double tolerance) {
  double error = 0, norm = 0;
  Index misplaced = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(want[i]) || !std::isfinite(got[i])) {
      misplaced += got[i] != want[i] && !(std::isnan(got[i]) && std::isnan(want[i]));
      continue;
    }
    error += (got[i] - want[i]) * (got[i] - want[i]);
    norm += want[i] * want[i];
    uint64_t bits = 0;
    std::memcpy(&bits, &got[i], sizeof bits);
    digest = scramble(digest + bits);
  }
  expect(got.size() == want.size(), "the reference has the wrong size");
  expect(misplaced == 0, "values that are wrongly finite or not finite", double(misplaced));
  expect(error <= tolerance * tolerance * norm, "relative error", std::sqrt(error / norm));
}

/// A tolerance that depends on the type.
template <class T>
constexpr double tolerance(double for_float, double for_double) {
  return std::is_same_v<T, float> ? for_float : std::is_same_v<T, double> ? for_double : 0;
}

/// A stage that gives the `Count` planes of a tensor.
template <class T, int Inner = 2, int Count = 1, Combine How = Combine::Sum>
struct Load {
  static constexpr int inner = Inner, inputs = 0, outputs = Count, width = 16 / sizeof(T);
  static constexpr Combine combine = How;
  View<T> source;

  template <int K = 0, class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) const {
    const auto x = read(run, static_cast<const T *>(source.at(K, c0, c1, c2)));
    SSMC_EACH (v, run) {
      out(K, v, x[v]);
    }
    if constexpr (K + 1 < Count)
      operator()<K + 1>(run, c0, c1, c2, in, out);
  }
};

/// A stage that stores `Count` values, and counts how often it has stored each.
template <class T, int Inner = 2, int Count = 1>
struct Store {
  static constexpr int inner = Inner, inputs = Count, outputs = 0, width = 16 / sizeof(T);
  static constexpr Combine combine = Combine::Sum;
  static constexpr bool chained = true;
  View<T> target;
  View<int32_t> visits;

  template <int K = 0, class Run, class In, class Out>
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) const {
    const auto before = read(run, static_cast<const int32_t *>(visits.at(K, c0, c1, c2)));
    auto after = write(run, visits.at(K, c0, c1, c2));
    auto y = write(run, target.at(K, c0, c1, c2));
    SSMC_EACH (v, run) {
      y.set(v, in(K, v));
      after.set(v, before[v] + 1);
    }
    y.finish();
    after.finish();
    if constexpr (K + 1 < Count)
      operator()<K + 1>(run, c0, c1, c2, in, out);
  }
};

/// A poisoned tensor with the stage that fills it.
template <class T, int Inner = 2, int Count = 1>
struct Result {
  Tensor<T> tensor;
  Tensor<int32_t> visits; ///< Starts at -1, as all fresh memory does.

  explicit Result(Extents extents) : tensor(extents, Inner, Count), visits(extents, Inner, Count) {}
  Store<T, Inner, Count> stage() const { return {tensor, visits}; }

  void check(const Doubles &want, double tolerance) const {
    Index wrong = 0;
    for (Index i = 0; i < visits.size; ++i)
      wrong += visits.data()[i] != 0;
    expect(wrong == 0, "elements that were not stored exactly once", double(wrong));
    expect_close(tensor.values(), want, tolerance);
  }
};

/// A run may use fewer threads than were measured.
struct Threads {
  int measured, used;
};

inline std::vector<Threads> thread_counts() {
  if (on_cpu)
    return {{1, 1}, {3, 3}, {3, 2}};
  return {{1, 1}};
}

/// Measures kernel(launch), then runs it with exactly that much poisoned workspace.
template <class Kernel>
void run(Threads threads, const Kernel &kernel) {
  size_t bytes = 0;
  Resource *resources = nullptr;
  Launch launch{};
  launch.measure = &bytes;
  launch.threads = threads.measured;
  launch.resources = &resources;
  launch.budget = 200000; // So small that the templates which can work in pieces do so here.
  Status status = kernel(launch);
  expect(!status, status ? status : "");
  const Guarded workspace(bytes);
  launch.measure = nullptr;
  launch.threads = threads.used;
  launch.workspace = workspace.on_device();
  status = Guarded::on_device([&] { return kernel(launch); });
  expect(!status, status ? status : "");
  destroy_resources(resources);
}

/// Runs kernel(launch, store) with each thread count, and checks what it stored.
template <class T, int Inner = 2, int Count = 1, class Kernel>
void check_stores(Extents extents, const Doubles &want, double tolerance, const Kernel &kernel) {
  for (const Threads threads : thread_counts()) {
    const Result<T, Inner, Count> result(extents);
    run(threads, [&](const Launch &launch) { return kernel(launch, result.stage()); });
    result.check(want, tolerance);
  }
}

} // namespace ssmc::test
