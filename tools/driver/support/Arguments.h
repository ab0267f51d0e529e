// How the commands name and classify a program's arguments.
#pragma once

#include "passes/emit/Program.h"
#include "runtime/core/Tensor.h"

namespace ssmc {

using Role = Argument::Role;

/// As in a plan, such as "output_cotangent".
const char *roleName(Role role);

/// Its name in safetensors files and reports, such as "gradient.norm.weight".
std::string labelOf(Role role, const std::string &name);
inline std::string labelOf(const Argument &argument) {
  return labelOf(argument.role, argument.name);
}

bool isWritten(const Argument &argument);
/// What a commit writes to an input.
bool isNewValue(const Argument &argument);
bool isCotangent(const Argument &argument);

/// A parameter, buffer or constant.
bool isWeight(const Argument &argument);

/// Points into the argument, and bears its plain name.
ssmc_tensor layoutOf(const Argument &argument);

size_t elementCount(const Argument &argument);

/// Such as "float32 [2, 3]".
std::string typeText(const Argument &argument);

} // namespace ssmc
