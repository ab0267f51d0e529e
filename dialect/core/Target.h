// What generated code runs on. It includes none of MLIR's headers, so the driver can use it.
#pragma once

#include <cstdint>

namespace ssmc {

enum class Target : uint8_t { Cpu, Cuda };

} // namespace ssmc
