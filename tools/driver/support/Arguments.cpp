#include "tools/driver/support/Arguments.h"

#include <numeric>

namespace ssmc {
namespace {

struct RoleTraits {
  const char *name, *labelPrefix;
  bool written;
};

RoleTraits traitsOf(Role role) {
  switch (role) {
  case Role::Input:
    return {"input", "", false};
  case Role::Seed:
    return {"seed", "", false};
  case Role::Output:
    return {"output", "", true};
  case Role::Update:
    return {"update", "update.", true};
  case Role::Rebind:
    return {"rebind", "rebind.", true};
  case Role::Patch:
    return {"patch", "patch.", true};
  case Role::Positions:
    return {"positions", "positions.", true};
  case Role::Status:
    return {"status", "", true};
  case Role::OutputCotangent:
    return {"output_cotangent", "cotangent.", false};
  case Role::UpdateCotangent:
    return {"update_cotangent", "cotangent.update.", false};
  case Role::Gradient:
    return {"gradient", "gradient.", true};
  }
  __builtin_unreachable();
}

} // namespace

const char *roleName(Role role) { return traitsOf(role).name; }

std::string labelOf(Role role, const std::string &name) {
  return role == Role::Seed ? "seed" : traitsOf(role).labelPrefix + name;
}

bool isWritten(const Argument &argument) { return traitsOf(argument.role).written; }

bool isNewValue(const Argument &argument) {
  return argument.role == Role::Update || argument.role == Role::Patch ||
         argument.role == Role::Rebind;
}

bool isCotangent(const Argument &argument) {
  return argument.role == Role::OutputCotangent || argument.role == Role::UpdateCotangent;
}

bool isWeight(const Argument &argument) {
  return argument.role == Role::Input && argument.kind != "input";
}

ssmc_tensor layoutOf(const Argument &argument) {
  return runtime::describeTensor(argument.name, runtime::dtypeNamed(argument.dtype), argument.shape,
                                 argument.strides);
}

size_t elementCount(const Argument &argument) {
  return std::reduce(argument.shape.begin(), argument.shape.end(), int64_t{1}, std::multiplies());
}

std::string typeText(const Argument &argument) {
  return runtime::typeText(argument.dtype, argument.shape);
}

} // namespace ssmc
