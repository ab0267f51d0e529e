// The stream object of a generated library. Not a stable interface.
#pragma once

#include "ssmc/sized_library.h"

namespace ssmc::runtime {

/// What the compiler knows of a stream.
struct StreamType {
  /// An input or an output, as `rows` runs of steps. One with no time axis has a rate of zero, and
  /// is one step.
  struct Port {
    int argument; ///< Its index among the arguments of `forward`.
    size_t rows, stepBytes;
    size_t rate; ///< Its steps in each hop.
  };

  SizedFunction &forward;
  size_t hop, longestBlock;
  std::span<const Port> inputs, outputs;
};

/// Runs a stream's forward on blocks of any length. It gathers the input into whole hops, swaps the
/// state, and skips the launches that depend only on weights.
class Stream;

/// Each `tensors` has a pointer for each argument of forward, of which only weights are read.
ssmc_status createStream(const StreamType &type, std::span<const void *const> tensors,
                         Stream *&out);
ssmc_status changeWeights(Stream *stream, std::span<const void *const> tensors);
void freeStream(Stream *stream);
ssmc_status saveStream(const Stream *stream, const char *path);
ssmc_status loadStream(Stream *stream, const char *path);

// These three neither allocate nor lock.
ssmc_status process(Stream *stream, std::initializer_list<const void *> inputs,
                    std::initializer_list<void *> outputs, size_t steps, size_t *produced);
void resetStream(Stream *stream);
ssmc_status copyStream(Stream *to, const Stream *from);

} // namespace ssmc::runtime
