// How the commands name and classify a program's arguments.
#pragma once

#include "passes/emit/Program.h"
#include "runtime/core/Tensor.h"

#include "llvm/ADT/ArrayRef.h"

namespace ssmc {

using Role = Argument::Role;

struct RoleTraits {
  const char *name; ///< In a plan, such as "output_cotangent".
  const char *labelPrefix;
  bool written;
  const char *purpose; ///< In a generated header, before the argument's name.
};

inline const RoleTraits &traitsOf(Role role) {
  static constexpr RoleTraits traits[] = {
      {"input", "", false, "Reads the input"},
      {"seed", "", false, "Reads a number in [0, 2^53), the random"},
      {"output", "", true, "Writes the output"},
      {"update", "update.", true, "Writes, to be committed, the new value of"},
      {"rebind", "rebind.", true, "Writes, to be committed or used from now on, the new memory of"},
      {"patch", "patch.", true, "Writes, to be committed to their positions, new slices of"},
      {"positions", "positions.", true, "Writes the index of each new slice of"},
      {"status", "", true,
       "Writes zero if the results can be used, and otherwise a failed check's number:"},
      {"output_cotangent", "cotangent.", false, "Reads the gradient of the loss for the output"},
      {"update_cotangent", "cotangent.update.", false,
       "Reads the gradient of the loss for the new value of"},
      {"gradient", "gradient.", true, "Writes the gradient for"},
  };
  static_assert(std::size(traits) == size_t(Role::Gradient) + 1, "one for each role, in order");
  return traits[size_t(role)];
}

/// The arguments of forward, and then those of backward if there is one.
inline auto argumentsOf(const Program &program) {
  using List = llvm::ArrayRef<Argument>;
  return llvm::concat<const Argument>(List(program.forward.arguments),
                                      program.backward ? List(program.backward->arguments)
                                                       : List());
}

/// The argument's name in safetensors files and reports, such as "gradient.norm.weight".
inline std::string labelOf(Role role, const std::string &name) {
  return role == Role::Seed ? "seed" : traitsOf(role).labelPrefix + name;
}

inline std::string labelOf(const Argument &argument) {
  return labelOf(argument.role, argument.name);
}

inline bool isWritten(const Argument &argument) { return traitsOf(argument.role).written; }

/// Whether this is a new value that a commit copies into an input.
inline bool isNewValue(const Argument &argument) {
  return argument.role == Role::Update || argument.role == Role::Patch ||
         argument.role == Role::Rebind;
}

/// A parameter, buffer or constant.
inline bool isWeight(const Argument &argument) {
  return argument.role == Role::Input && argument.kind != "input";
}

/// The numbers at the sizes that their program was compiled for.
inline std::vector<int64_t> valuesOf(const std::vector<Sized<int64_t>> &numbers) {
  std::vector<int64_t> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), &Sized<int64_t>::value);
  return values;
}

/// Describes an argument at those sizes. `tensor` has its name rather than its label.
class Layout {
  std::vector<int64_t> shape, strides;

public:
  explicit Layout(const Argument &argument)
      : shape(valuesOf(argument.shape)), strides(valuesOf(argument.strides)),
        tensor(runtime::describeTensor(argument.name, runtime::dtypeNamed(argument.dtype), shape,
                                       strides)) {}
  Layout(const Layout &) = delete;

  ssmc_tensor tensor; ///< It points into this object and into the argument.
};

/// The stride of an axis of one element means nothing.
inline bool sameLayout(const Argument &a, const Argument &b) {
  if (a.dtype != b.dtype || a.shape != b.shape)
    return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis)
    if (a.shape[axis].value > 1 && a.strides[axis] != b.strides[axis])
      return false;
  return true;
}

/// Such as "float32 [2, 3]".
inline std::string typeText(const Argument &argument) {
  return runtime::typeText(argument.dtype, valuesOf(argument.shape));
}

} // namespace ssmc
