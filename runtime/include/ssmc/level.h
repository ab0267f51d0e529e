// Opens each CPU kernel of a generated library. A library may hold its kernels at several levels,
// each compiled for another generation of processors. SSMC_LEVEL is the number of the one that is
// being compiled, and SSMC_BUILD is a name that stands for the library's compiler options.
// Not a stable interface.
#pragma once

// These come before the macro below, since kernels share what they define with the runtime.
#include "common/packed_weights.h"
#include "ssmc/processor.h"

#define SSMC_JOIN(a, b) SSMC_JOIN_EXPANDED(a, b)
#define SSMC_JOIN_EXPANDED(a, b) a##b

#ifdef SSMC_LEVEL
#define SSMC_AT_LEVEL(name) SSMC_JOIN(name, SSMC_JOIN(_level, SSMC_LEVEL))
#else
#define SSMC_AT_LEVEL(name) name
#endif

// A linker keeps one copy of an inline function, which might be the copy with the newest
// instructions. So each level has the templates in a namespace of its own.
namespace SSMC_AT_LEVEL(SSMC_BUILD) {
using namespace ssmc;
}
#define ssmc SSMC_AT_LEVEL(SSMC_BUILD)
