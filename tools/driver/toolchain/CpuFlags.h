// The options with which a C++ compiler builds generated code, for any kind of processor.
#pragma once

#include <string>
#include <vector>

namespace ssmc {

using Flags = std::vector<std::string>;

/// The CPU architecture of a library that runs on every processor of its kind. On x86-64 it chooses
/// among levels of its kernels when it runs.
constexpr const char *portableArchitecture = "portable";

struct LibraryFlags {
  /// For each level of a library's kernels, from the oldest processors to the newest.
  std::vector<Flags> levels;
  Flags host; ///< For a library's host code, which runs on any processor.
};

/// These name no processor, and leave OpenMP out.
Flags commonCpuFlags();

/// `arch` is a value of -march, or `portableArchitecture`. OpenMP is left out.
LibraryFlags x86Flags(const std::string &arch);
LibraryFlags otherCpuFlags(const std::string &arch);

} // namespace ssmc
