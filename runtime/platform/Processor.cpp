#include "ssmc/processor.h"

#include "runtime/core/Failure.h"

#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>

namespace ssmc::runtime {
namespace {

struct CpuidResult {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Zeros if the processor has no such leaf.
CpuidResult askProcessor(unsigned leaf, unsigned subleaf) {
  CpuidResult result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

struct Extension {
  std::string_view macro;
  unsigned leaf, subleaf, CpuidResult::*word, bit;
};

#define SSMC_DESCRIBE(macro, leaf, subleaf, word, bit)                                             \
  {#macro, leaf, subleaf, &CpuidResult::word, bit},
constexpr Extension knownExtensions[] = {SSMC_EACH_EXTENSION(SSMC_DESCRIBE)};
#undef SSMC_DESCRIBE

/// Whether the operating system saves these groups of registers when it switches threads.
bool systemSaves(unsigned groups) {
  if (!(askProcessor(1, 0).ecx & bit_OSXSAVE))
    return false;
  unsigned low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & groups) == groups;
}

bool isUsable(const Extension &extension) {
  constexpr unsigned avxRegisters = 0x06, avx512Registers = 0xe6;
  return (askProcessor(extension.leaf, extension.subleaf).*extension.word >> extension.bit & 1U) &&
         (extension.macro != "__AVX__" || systemSaves(avxRegisters)) &&
         (extension.macro != "__AVX512F__" || systemSaves(avx512Registers));
}

/// Null if the processor has all that are `needed`.
const Extension *firstMissing(const bool *needed) {
  for (const Extension &extension : knownExtensions)
    if (*needed++ && !isUsable(extension))
      return &extension;
  return nullptr;
}

} // namespace

ssmc_status chooseLevel(const bool *const *extensions, int count, int *level) {
  for (*level = count - 1; *level > 0; --*level)
    if (!firstMissing(extensions[*level]))
      return {};
  const Extension *missing = firstMissing(extensions[0]);
  if (!missing)
    return {};
  const std::string_view name = missing->macro.substr(2, missing->macro.size() - 4);
  return failed(SSMC_LAUNCH_FAILED,
                "the library was compiled for processors with %.*s, which this one lacks; compile "
                "it without --arch",
                int(name.size()), name.data());
}

} // namespace ssmc::runtime

#else

ssmc_status ssmc::runtime::chooseLevel(const bool *const *, int, int *level) {
  *level = 0;
  return {};
}

#endif
