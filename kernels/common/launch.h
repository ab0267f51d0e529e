// The calling convention of a generated kernel, shared by both targets and by the runtime.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ssmc {

using Index = int64_t;

/// Null on success; otherwise a message with static lifetime.
using Status = const char *;

/// Makes `to` what the collective of this number gives for `from`, unless `condition` is set and
/// false or `ready` is false. All four are device pointers. Returns zero on success.
using Exchange = int (*)(Index number, const bool *condition, const bool *ready, const void *from,
                         void *to);

/// Something that a kernel keeps from call to call, such as a library's plans. They form a list,
/// which belongs to whoever makes the launches.
struct Resource {
  const void *kind; ///< Tells the kernel which one is its own.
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

  /// CUDA only. If set, kernels return at once unless it holds when they run. cuFFT and CUB cannot
  /// test it and run anyway. That is harmless: no address that they use depends on the data, and
  /// they write only the workspace and the launch's results, which count only if it holds.
  const bool *condition = nullptr;

  Exchange exchange = nullptr;

  /// CUDA only: the head of the caller's list.
  Resource **resources = nullptr;

  Launch only_if(const bool *holds) const {
    Launch copy = *this;
    copy.condition = holds;
    return copy;
  }

  /// Templates start with `if (launch.measuring(bytes)) return nullptr;`. It is always inlined,
  /// since kernels for different processors share this struct.
  __attribute__((always_inline)) bool measuring(size_t bytes) const {
    if (measure && *measure < bytes)
      *measure = bytes;
    return measure != nullptr;
  }
};

using Kernel = Status (*)(const Launch *);

} // namespace ssmc
