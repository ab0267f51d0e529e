// What the emitter hands to the driver: kernel sources, and the launches that call them.
// Free of MLIR's headers, so that the code which builds and runs programs compiles quickly.
#pragma once

#include "dialect/core/Target.h"
#include "passes/choose/Tuning.h"
#include "runtime/include/ssmc/formulas.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ssmc {

/// A number of a program, which may follow from the call's sizes.
template <class T>
struct Sized {
  T value{};            ///< At the sizes that the program was compiled for.
  int64_t formula = -1; ///< An index into `Program::formulas`, or -1 if it is always `value`.

  bool operator==(const Sized &) const = default;
};

/// A size that a graph leaves to each call.
struct Size {
  std::string name;
  int64_t least, most; ///< The declared bounds. `most` is INT64_MAX if there is none.
  int64_t value;       ///< What the program was compiled for.
};

struct KernelSource {
  /// A C identifier made from the user's module names; unique within a program.
  std::string name;
  /// Comment lines that give the user's source lines. Not part of the kernel's identity.
  std::string comment;
  /// A translation unit, with `kernels/` on the include path. It defines
  /// `extern "C" ssmc::Status SSMC_KERNEL(const ssmc::Launch *)`, and keeps everything else in an
  /// anonymous namespace inside `namespace SSMC_NAMESPACE`. Whoever compiles it defines both
  /// macros.
  std::string code;
};

/// Where one of a launch's buffers starts.
struct Address {
  enum class Space : uint8_t { Argument, Tape, Scratch };
  Space space;
  int64_t argument; ///< An index into `Entry::arguments`, for `Space::Argument`.
  Sized<int64_t> bytes;
  bool written = false;
  /// Identifies the value within the tape or the scratch arena, where several may reuse one
  /// address.
  int64_t value = 0;
};

struct LaunchRecord {
  int64_t kernel;                   ///< An index into `Program::kernels`.
  std::string module;               ///< The user's module, such as "blocks.0.layer".
  std::string algorithm;            ///< The template, such as "long_conv".
  std::vector<std::string> fused;   ///< The ops that it performs, each named once.
  std::vector<std::string> sources; ///< "file:line" of those ops, each named once.
  std::string text;                 ///< The user's code at the first of those.
  int64_t bytesMoved;
  bool conditional; ///< It does nothing unless its branch is taken.
  std::vector<Address> buffers;
  std::vector<Sized<int64_t>> ints;
  std::vector<Sized<double>> reals;
};

/// A tensor that the caller of an entry point passes. No two written arguments may overlap.
struct Argument {
  enum class Role : uint8_t {
    Input,           ///< Read: an entry of the graph's `inputs`, of any kind.
    Seed,            ///< Read: one int64 in [0, 2^53), present when the graph draws random numbers.
    Output,          ///< Written: an entry of the graph's `outputs`.
    Update,          ///< Written: the new value of a mutated input, for the caller to commit.
    Rebind,          ///< Written: the new memory of an input whose `.data` was assigned.
    Patch,           ///< Written, in place of an Update: new slices along the one shorter axis.
    Positions,       ///< Written: the index of each of those slices. Repeats hold equal values.
    Status,          ///< Written: one int64; zero, or which of `Program::checks` failed, from one.
    OutputCotangent, ///< Read by backward: the gradient of the loss for the Output of this name.
    UpdateCotangent, ///< Read by backward: likewise for the Update of this name.
    Gradient,        ///< Written by backward, for the Input of this name.
  };
  Role role;
  std::string name;
  std::string kind;  ///< For an Input: "input", "parameter", "buffer" or "constant".
  std::string dtype; ///< As in the graph format, but never complex.
  bool complex;      ///< If set, the last axis has size 2 and holds real and imaginary parts.
  std::vector<Sized<int64_t>> shape;
  /// In elements. An Input has the recorded strides; every other role is dense.
  std::vector<Sized<int64_t>> strides;
  /// For an Input or the Seed: some gradient depends on it, so a second derivative will read it.
  bool feedsGradient = false;
};

/// Something that must hold for a call's results to mean anything.
struct Check {
  std::string message; ///< Ready to print.
  bool guard;          ///< An assumption of the recording, rather than a demand of the model.
  bool bounds;         ///< Whether a failure means that an index is out of range.
};

struct Entry {
  std::vector<Argument> arguments;
  std::vector<LaunchRecord> launches;
  /// The arena for intermediate values. The kernels' own workspace comes on top of it.
  Sized<int64_t> scratchBytes;
  /// This many of a stream's first launches depend only on the weights. Later ones leave their
  /// results in the arena, so a call that finds those there from an earlier one may skip them.
  int64_t preparing = 0;
};

/// How the arguments of a stream's forward relate to time.
struct StreamForm {
  /// An input or an output that has a time axis.
  struct Sequence {
    std::string name;
    bool isOutput;
    int64_t axis;
    int64_t rate;      ///< Its steps in each hop.
    int64_t delay = 0; ///< How many of its steps come before the model's first.
    int64_t place = 0; ///< An input's place among the inputs of the model's call.
  };

  int64_t hop;      ///< The input's steps in the shortest block, of which any block is a multiple.
  int64_t mostHops; ///< In a block.
  int64_t hops;     ///< What the program was compiled for.
  int64_t limit = -1; ///< The steps after which the stream fails, or -1 if it never does.
  std::vector<Sequence> sequences;
};

/// The name of a stream's one symbolic size.
constexpr const char *hopsName = "hops";

struct Program {
  Target target;
  std::vector<KernelSource> kernels;
  Entry forward;
  /// Present when some output depends on an input that requires a gradient. It takes only the
  /// Inputs that it reads, unchanged since forward; the Seed, if it reads it; and a cotangent for
  /// each result that has a gradient path. It gives a Gradient for each input that a path reaches,
  /// and leaves the tape unchanged.
  std::optional<Entry> backward;
  Sized<int64_t> tapeBytes;
  std::vector<Check> checks;
  /// One line for each algorithm that raise found, starting with "file:line: ".
  std::vector<std::string> raised;
  std::optional<StreamForm> stream;
  std::vector<Problem> problems;
  std::vector<std::string> warnings; ///< Ready to print.

  /// Sorted by name. A graph with fixed sizes has none, and no formulas.
  std::vector<Size> sizes;
  /// First the steps that the conditions need, and then the others.
  std::vector<Formula> formulas;
  /// The steps that are not zero at the sizes which this program serves. They hold at
  /// `Size::value`, and only within the declared bounds.
  std::vector<int64_t> conditions;
  /// If the program serves no sizes but `Size::value`, because of one op: its line and the reason.
  std::string fixedBy;
};

/// Calls `visit` on each `Sized` number of a program.
template <class Visit>
void forEachNumber(Program &program, Visit visit) {
  visit(program.tapeBytes);
  for (Entry *entry : {&program.forward, program.backward ? &*program.backward : nullptr}) {
    if (!entry)
      continue;
    visit(entry->scratchBytes);
    for (Argument &argument : entry->arguments) {
      std::ranges::for_each(argument.shape, visit);
      std::ranges::for_each(argument.strides, visit);
    }
    for (LaunchRecord &launch : entry->launches) {
      for (Address &address : launch.buffers)
        visit(address.bytes);
      std::ranges::for_each(launch.ints, visit);
      std::ranges::for_each(launch.reals, visit);
    }
  }
}

} // namespace ssmc
