// The calling convention of a generated kernel, shared by both targets and by the runtime.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ssmc {

using Index = int64_t;

/// Null on success; otherwise a message with static lifetime.
using Status = const char *;

/// Runs collective `number` on `from` and writes the result to `to`, unless `*ready` is false or a
/// non-null `condition` points to false. All four are device pointers. Returns zero on success.
using Exchange = int (*)(Index number, const bool *condition, const bool *ready, const void *from,
                         void *to);

/// Something that a kernel keeps between calls, such as an FFT's tables. Resources form a linked
/// list, which the caller of the kernels owns.
struct Resource {
  const void *kind; ///< A tag by which a kernel finds its own resource.
  void (*destroy)(Resource *);
  Resource *next = nullptr;
};

inline void destroy_resources(Resource *&list) {
  while (Resource *first = list) {
    list = first->next;
    first->destroy(first);
  }
}

struct Launch {
  void *const *buffers; ///< Device pointers, with their offsets applied.
  const Index *ints;    ///< Extents and strides, so that one kernel serves many shapes.
  const double *reals;  ///< Constants that follow from the shapes, such as 1 / length.

  /// When set, nothing runs and no buffer is touched: the kernel builds whatever tables and library
  /// plans it keeps, and raises `*measure` to the bytes of workspace that a run will need.
  size_t *measure;

  void *workspace; ///< 256-byte aligned, uninitialised, and dead once the kernel has finished.
  void *stream;    ///< CUDA only.
  int threads;     ///< CPU only. A run uses no more threads than were measured.

  /// CUDA only: the bytes of workspace that a template aims to stay within, when it can work piece
  /// by piece. A run has the budget that was measured.
  int budget = 64 << 20;

  /// CUDA only. If set, kernels read this flag on the device and return at once if it is false.
  /// cuFFT and CUB cannot test it and run anyway. That is harmless: none of their addresses depend
  /// on the data, and they write only the workspace and results that nothing will read.
  const bool *condition = nullptr;

  Exchange exchange = nullptr;

  /// The head of the caller's list of resources. On the CPU it may be null while measuring: the
  /// kernel then keeps nothing, and asks for room to build its tables in the workspace.
  Resource **resources = nullptr;

  /// CPU only. If set, measuring gives enough for every run in which no extent is larger. That may
  /// be more than these extents need, since a template divides a small problem differently.
  bool covers_smaller = false;

  Launch only_if(const bool *holds) const {
    Launch copy = *this;
    copy.condition = holds;
    return copy;
  }

  /// Templates start with `if (launch.measuring(bytes)) return nullptr;`. It is always inlined, or
  /// the linker could pick a copy that was compiled for a newer processor.
  __attribute__((always_inline)) bool measuring(size_t bytes) const {
    if (measure && *measure < bytes)
      *measure = bytes;
    return measure != nullptr;
  }
};

using Kernel = Status (*)(const Launch *);

} // namespace ssmc
