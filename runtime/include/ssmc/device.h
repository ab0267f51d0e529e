// A target's memory, behind function pointers so that the runtime itself never links CUDA.
// Not a stable interface.
#pragma once

#include "common/launch.h"
#include "ssmc/runtime.h"

namespace ssmc::runtime {

/// A strided copy within a device: `count` pieces of `stretch` bytes, row-major over the axes.
struct Copy {
  struct Axis {
    Index size, toStep, fromStep; ///< The steps count bytes.
    const Index *positions;       ///< If set, slice i goes to positions[i] in `to`.
    /// If set, only `to` has this axis, and the next axis's positions index both, flattened.
    bool joinsNext = false;
    Index toSize = 0; ///< The axis's size in `to`. Only joined axes need it.
  };
  struct Ends {
    char *to;
    const char *from;
  };

  Ends start;
  Index count = 1, stretch = 0;
  int rank = 0;
  Axis axes[33];

  constexpr Ends operator[](Index number) const {
    Ends ends = start;
    for (int axis = rank; axis-- > 0;) {
      const Axis &along = axes[axis];
      const Index i = number % along.size;
      number /= along.size;
      ends.from += i * along.fromStep;
      Index position = along.positions ? along.positions[i] : i;
      for (; axis > 0 && axes[axis - 1].joinsNext; --axis) {
        ends.to += position % axes[axis].toSize * axes[axis].toStep;
        position /= axes[axis].toSize;
      }
      ends.to += position * axes[axis].toStep;
    }
    return ends;
  }
};

struct Device {
  Status (*allocate)(size_t bytes, void **out); ///< Aligned to `SSMC_ALIGNMENT`.
  void (*release)(void *memory);
  Status (*upload)(void *to, const void *from, size_t bytes);
  Status (*download)(void *to, const void *from, size_t bytes);
  Status (*synchronize)();
  Status (*copy)(const Copy &copy, void *stream);
  /// Waits for the stream, and then copies one number to the host.
  Status (*await)(const int64_t *from, int64_t *to, void *stream);
  Status (*clear)(void *memory, size_t bytes, void *stream);
};

extern const Device hostDevice;

} // namespace ssmc::runtime
