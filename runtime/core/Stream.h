// The members of a stream object, which Stream.cpp runs and files/StreamState.cpp stores.
#pragma once

#include "runtime/core/PackingCache.h"
#include "ssmc/stream.h"

#include <vector>

namespace ssmc::runtime {

class Stream {
public:
  /// A tensor that forward reads, and the one in which it writes the next value.
  struct Carried {
    State::Write write;
    ssmc_tensor layout;
    std::vector<int64_t> shape, strides; ///< What `layout` points to.
    Buffer now, next;
  };

  /// An input's steps that are not yet a whole hop, or an output's that are not yet due.
  struct Queue {
    StreamType::Port port;
    size_t capacity; ///< In steps.
    Buffer waiting;
    Buffer block; ///< What forward reads or writes.
  };

  explicit Stream(const StreamType &type) : type(type) {}

  ssmc_status allocate();
  ssmc_status prepare(std::span<const void *const> weights);
  ssmc_status process(const void *const *given, void *const *wanted, size_t steps,
                      size_t *produced);

  const StreamType &type;
  std::vector<Carried> state;
  std::vector<Queue> inputs, outputs;
  size_t phase = 0; ///< The input's steps since the last whole hop.

private:
  void addArguments(const Bound &bound);
  ssmc_status run(size_t hops);
  ssmc_call callFor(const Bound &bound, size_t variant);

  std::vector<const void *> tensors;
  std::vector<int64_t> sizes; ///< The library's struct of sizes.
  std::vector<Buffer>
      scratch; ///< For each variant, since each leaves its own prepared values there.
  PackingCache packed;
  Resource *resources = &packed; ///< Those of forward follow it.
  bool isPrepared = false;
  int64_t status = 0;
};

constexpr ssmc_status nullStream = {SSMC_INVALID_ARGUMENT, "the stream is null"};

} // namespace ssmc::runtime
