// Chooses the level of a library's kernels that this processor can run. Not a stable interface.
#pragma once

#include "common/launch.h"
#include "ssmc/runtime.h"

/// Whether a macro of the compiler is defined as 1.
#define SSMC_IS_SET(macro) SSMC_TEXT_IS_ONE(macro)
#define SSMC_TEXT_IS_ONE(text) (#text[0] == '1')

/// The x86 extensions that a compiler may use by itself, each with its macro, and with the CPUID
/// leaf, subleaf, register and bit that report it.
// clang-format off
#define SSMC_EACH_EXTENSION(X)                                                                     \
  X(__SSE3__, 1, 0, ecx, 0)            X(__PCLMUL__, 1, 0, ecx, 1)                                 \
  X(__SSSE3__, 1, 0, ecx, 9)           X(__FMA__, 1, 0, ecx, 12)                                   \
  X(__SSE4_1__, 1, 0, ecx, 19)         X(__SSE4_2__, 1, 0, ecx, 20)                                \
  X(__MOVBE__, 1, 0, ecx, 22)          X(__POPCNT__, 1, 0, ecx, 23)                                \
  X(__AVX__, 1, 0, ecx, 28)            X(__F16C__, 1, 0, ecx, 29)                                  \
  X(__BMI__, 7, 0, ebx, 3)             X(__AVX2__, 7, 0, ebx, 5)                                   \
  X(__BMI2__, 7, 0, ebx, 8)            X(__AVX512F__, 7, 0, ebx, 16)                               \
  X(__AVX512DQ__, 7, 0, ebx, 17)       X(__AVX512IFMA__, 7, 0, ebx, 21)                            \
  X(__AVX512ER__, 7, 0, ebx, 27)       X(__AVX512CD__, 7, 0, ebx, 28)                              \
  X(__AVX512BW__, 7, 0, ebx, 30)       X(__AVX512VL__, 7, 0, ebx, 31)                              \
  X(__AVX512VBMI__, 7, 0, ecx, 1)      X(__AVX512VBMI2__, 7, 0, ecx, 6)                            \
  X(__GFNI__, 7, 0, ecx, 8)            X(__AVX512VNNI__, 7, 0, ecx, 11)                            \
  X(__AVX512BITALG__, 7, 0, ecx, 12)   X(__AVX512VPOPCNTDQ__, 7, 0, ecx, 14)                       \
  X(__AVX512FP16__, 7, 0, edx, 23)     X(__AVXVNNI__, 7, 1, eax, 4)                                \
  X(__AVX512BF16__, 7, 1, eax, 5)      X(__AVXIFMA__, 7, 1, eax, 23)                               \
  X(__AVXVNNIINT8__, 7, 1, edx, 4)     X(__AVXNECONVERT__, 7, 1, edx, 5)                           \
  X(__AVXVNNIINT16__, 7, 1, edx, 10)   X(__APX_F__, 7, 1, edx, 21)                                 \
  X(__LZCNT__, 0x80000001, 0, ecx, 5)  X(__SSE4A__, 0x80000001, 0, ecx, 6)                         \
  X(__XOP__, 0x80000001, 0, ecx, 11)   X(__FMA4__, 0x80000001, 0, ecx, 16)                         \
  X(__TBM__, 0x80000001, 0, ecx, 21)
// clang-format on

/// Initialises an array of flags that say which of those the current options allow.
#define SSMC_ALLOWED_EXTENSIONS {SSMC_EACH_EXTENSION(SSMC_EXTENSION_IS_ALLOWED)}
#define SSMC_EXTENSION_IS_ALLOWED(macro, ...) SSMC_IS_SET(macro),

/// Lists a symbol's name at each level, in the host code of a library with SSMC_LEVELS levels.
#if SSMC_LEVELS == 3
#define SSMC_EACH_LEVEL(name) name, name##_level1, name##_level2
#else
#define SSMC_EACH_LEVEL(name) name
#endif

namespace ssmc::runtime {

using KernelFunction = Status(const Launch *);
using Extensions = const bool[];

/// Gives the last of `count` levels whose extensions this processor has. It may be slow in a
/// virtual machine.
ssmc_status chooseLevel(const bool *const *extensions, int count, int *level);

} // namespace ssmc::runtime
