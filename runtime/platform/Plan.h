// A program whose kernels are shared objects in the cache. docs/cli.md gives the file's format.
#pragma once

#include "ssmc/entry.h"

#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace ssmc::runtime {

struct PlanEntry : Entry {
  struct Buffer {
    enum class Space : uint8_t { Argument, Tape, Scratch };
    Space space;
    size_t argument, bytes;
  };

  struct Step {
    Kernel kernel;
    std::vector<Buffer> buffers;
    std::vector<Index> ints;
    std::vector<double> reals;

    void launch(Launcher &launcher) const;
  };

  /// What an `ssmc_tensor` points into.
  struct Layout {
    std::string name;
    std::vector<int64_t> shape, strides;
  };

  PlanEntry() = default;
  PlanEntry(const PlanEntry &) = delete;
  ~PlanEntry() { destroy_resources(resources); }

  std::deque<Layout> layouts;
  std::vector<ssmc_tensor> tensors;
  std::vector<Step> steps;
};

struct Plan {
  /// Loads the kernels. `place` names the text in errors.
  Plan(const std::string &text, const std::string &place);

  PlanEntry forward;
  std::optional<PlanEntry> backward;
};

/// Finds a symbol in a shared object, which stays loaded: OpenMP's idle threads run in a library
/// that it brought in, and kernels keep tables.
void *loadSymbol(const std::string &library, const std::string &symbol);

} // namespace ssmc::runtime
