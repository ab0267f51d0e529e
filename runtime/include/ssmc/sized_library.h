// What the host code of a graph with symbolic sizes calls. Not a stable interface.
#pragma once

#include "ssmc/formulas.h"
#include "ssmc/library.h"

namespace ssmc::runtime {

/// A forward or backward at one choice of sizes. It lives on the stack, for one call.
struct Bound {
  Entry &entry;
  const Function &function;
  std::span<const int> members; ///< The argument of `entry` for each member of the C struct.
  const State *state;           ///< Null for a backward.
};

/// A reference to a callable, which unlike `std::function` never allocates.
class Visitor {
public:
  template <class Visit>
  Visitor(const Visit &visit)
      : context(&visit), call([](const void *erased, const Bound &bound) -> ssmc_status {
          return (*static_cast<const Visit *>(erased))(bound);
        }) {}

  ssmc_status operator()(const Bound &bound) const { return call(context, bound); }

private:
  const void *context;
  ssmc_status (*call)(const void *, const Bound &);
};

/// One of a graph's programs. It runs at the sizes that it serves and no earlier one does.
struct Variant {
  /// Visits the function whose formulas have these values.
  using Bind = ssmc_status (*)(const int64_t *values, Visitor visit);

  std::span<const Formula> formulas;
  std::span<const int64_t> conditions;
  const int64_t *compiledSizes;
  const int64_t *upperBounds; ///< Of each integer formula, over the sizes at which this runs.
  Bind forward, backward;
};

struct SizedGraph {
  struct Size {
    const char *name;
    size_t member; ///< Its position in the library's struct of sizes.
    int64_t least, most;
  };

  const Device &device;
  std::span<const Size> sizes;
  std::span<const Variant> variants; ///< The first was compiled at the example's sizes.
  ssmc_status (*chooseLevel)();      ///< Must succeed before any kernel is called.
};

/// A forward or backward at any sizes. Each `sizes` is the library's struct, or null for the
/// example's. Each `tensors` is as for `Function` or `State`.
class SizedFunction {
public:
  constexpr SizedFunction(const SizedGraph &graph, Variant::Bind Variant::*bind)
      : graph(graph), bind(bind) {}

  ssmc_status describe(const void *sizes, size_t member, ssmc_sized_tensor *out) const;
  ssmc_status mostMemberBytes(size_t member, size_t *out) const;
  ssmc_status describeStatus(const void *sizes, int64_t status) const;
  ssmc_status tapeBytes(const void *sizes, size_t *out) const;

  /// Also prepares the kernels: on the CPU for all sizes, and on a GPU for these.
  ssmc_status scratchBytes(const void *sizes, int threads, size_t *out);

  /// CPU only: enough at all sizes. Also prepares the kernels.
  ssmc_status mostScratchBytes(int threads, size_t *out);

  /// Undoes every preparation. No other call of this function may be under way.
  void release();

  // These two neither allocate nor lock.
  ssmc_status run(const void **tensors, const ssmc_call *call);
  ssmc_status commit(const void *const *tensors, const ssmc_call *call) const;

  /// Gives each member enough memory for all sizes.
  ssmc_status createState(void *arguments) const;
  void destroyState(void *arguments) const;
  ssmc_status saveState(const void *sizes, const char *path, const void *const *tensors) const;
  ssmc_status loadState(const void *sizes, const char *path, const void *const *tensors) const;

private:
  friend class Stream;

  /// Sizes for which a GPU's libraries have made their plans.
  struct Prepared;

  bool onCpu() const { return &graph.device == &hostDevice; }
  int64_t sizeOf(const void *sizes, size_t index) const;

  /// Checks the sizes, and visits the variant that serves them. `number` is that variant's by then.
  ssmc_status at(const void *sizes, Visitor visit, size_t *number = nullptr) const;
  ssmc_status visitIfServed(const Variant &variant, const int64_t *sizes, Visitor visit,
                            bool &served) const;

  ssmc_status prepareCpu();
  const Prepared *findPrepared(const void *sizes) const;
  void addPrepared(const void *sizes, size_t scratchBytes);
  void noteThreads(int threads);

  const SizedGraph &graph;
  Variant::Bind Variant::*bind;
  Resource *resources = nullptr;
  std::atomic<Prepared *> prepared = nullptr;
  std::atomic<int> measuredThreads = 0;
};

} // namespace ssmc::runtime
