// A plan's file, parsed, with its kernels loaded and its formulas not yet evaluated.
#pragma once

#include "common/launch.h"
#include "runtime/core/Tensor.h"
#include "ssmc/formulas.h"

#include <array>
#include <optional>

namespace ssmc::runtime {

/// A list of numbers, some of which follow from the sizes.
template <class T>
struct Numbers {
  std::vector<T> fixed;
  std::vector<std::pair<size_t, size_t>> formulas; ///< A position in `fixed`, and its formula.

  size_t size() const { return fixed.size(); }

  std::vector<T> at(const int64_t *values) const {
    std::vector<T> numbers = fixed;
    for (const auto &[position, formula] : formulas)
      numbers[position] = std::bit_cast<T>(values[formula]);
    return numbers;
  }
};

/// Each `size_t` that is named after a number is its position in `ints` or `reals`.
struct EntryText {
  struct Argument {
    std::string label;
    const Dtype *dtype;
    size_t rank, shape, strides;
  };

  struct Buffer {
    enum class Space : uint8_t { Argument, Tape, Scratch };
    Space space;
    size_t argument; ///< An index into `arguments`.
    size_t bytes;
  };

  struct Step {
    Kernel kernel;
    std::vector<Buffer> buffers;
    size_t ints, reals; ///< The first of each.
  };

  std::vector<Argument> arguments;
  std::vector<Step> steps;
  size_t tapeBytes = 0, arenaBytes = 0;
  Numbers<int64_t> ints;
  Numbers<double> reals;
};

struct PlanText {
  /// Throws a `Failure`, in which `place` names the text.
  PlanText(const std::string &text, const std::string &place);

  size_t alignment = 0;
  std::vector<std::array<int64_t, 2>> bounds; ///< The least and the most of each size.
  std::vector<int64_t> compiledSizes;
  std::vector<Formula> formulas;
  std::vector<int64_t> conditions;
  EntryText forward;
  std::optional<EntryText> backward;
};

} // namespace ssmc::runtime
