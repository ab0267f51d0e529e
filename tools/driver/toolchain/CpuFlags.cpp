#include "tools/driver/toolchain/CpuFlags.h"

#include "llvm/ADT/STLExtras.h"

namespace ssmc {

Flags commonCpuFlags() {
  return {"-std=c++20",         "-O3",   "-fno-fast-math",    "-fno-math-errno",
          "-fno-trapping-math", "-fPIC", "-ffp-contract=off", "-fvisibility=hidden"};
}

LibraryFlags x86Flags(const std::string &arch) {
  const auto flagsFor = [](const std::string &march, const Flags &more = {}) {
    Flags flags = commonCpuFlags();
    llvm::append_values(flags, "-march=" + march, "-mprefer-vector-width=512");
    llvm::append_range(flags, more);
    return flags;
  };
  if (arch != portableArchitecture)
    return {{flagsFor(arch)}, flagsFor("x86-64")};
  // The search's integer products need VNNI, which only the first chips with AVX-512 lack.
  return {{flagsFor("x86-64"), flagsFor("x86-64-v3", {"-DSSMC_LEVEL=1"}),
           flagsFor("x86-64-v4", {"-mavx512vnni", "-DSSMC_LEVEL=2"})},
          flagsFor("x86-64", {"-DSSMC_LEVELS=3"})};
}

LibraryFlags otherCpuFlags(const std::string &arch) {
  Flags flags = commonCpuFlags();
  if (arch != portableArchitecture)
    flags.push_back("-march=" + arch);
  return {{flags}, flags};
}

} // namespace ssmc
