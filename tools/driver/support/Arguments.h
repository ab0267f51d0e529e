// How the commands name and classify a program's arguments.
#pragma once

#include "passes/emit/Program.h"
#include "runtime/core/Tensor.h"

namespace ssmc {

using Role = Argument::Role;

/// The role's name in a plan, such as "output_cotangent".
const char *roleName(Role role);

/// The argument's name in safetensors files and reports, such as "gradient.norm.weight".
std::string labelOf(Role role, const std::string &name);
inline std::string labelOf(const Argument &argument) {
  return labelOf(argument.role, argument.name);
}

bool isWritten(const Argument &argument);
/// Whether this is a new value that a commit copies into an input.
bool isNewValue(const Argument &argument);
bool isCotangent(const Argument &argument);

/// A parameter, buffer or constant.
bool isWeight(const Argument &argument);

/// The result points into the argument, and has its name rather than its label.
ssmc_tensor layoutOf(const Argument &argument);

size_t elementCount(const Argument &argument);

/// Such as "float32 [2, 3]".
std::string typeText(const Argument &argument);

} // namespace ssmc
