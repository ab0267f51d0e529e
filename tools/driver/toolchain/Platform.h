// What generated code is compiled for, and with which options. Runs no compiler and needs none.
#pragma once

#include "passes/emit/Program.h"
#include "tools/driver/support/Files.h"

#include <set>

namespace ssmc {

/// Names `arch`, which may be a compute capability. The default is this machine's GPU, or sm_80.
std::string cudaArchitecture(const std::string &arch);

/// The CPU architecture of a library that chooses among levels of its kernels when it runs.
constexpr const char *portableArchitecture = "portable";

class Platform {
public:
  /// An empty `arch` is the target's default.
  Platform(Target target, const std::string &arch);

  Target target() const { return kind; }
  const std::string &arch() const { return architecture; }
  const std::vector<std::string> &compileFlags() const { return flags; }
  /// The flags for each level of a library's kernels, from the oldest processors to the newest. The
  /// first are `compileFlags`.
  const std::vector<std::vector<std::string>> &levels() const { return levelFlags; }
  /// The flags for a library's host code, which runs on any processor.
  const std::vector<std::string> &hostFlags() const { return flagsOfHost; }
  std::string sourceExtension() const { return kind == Target::Cuda ? ".cu" : ".cpp"; }

  /// The headers that generated code for this target may include.
  const FileSet &headers() const { return headerFiles; }

  /// The names of the headers that `source` includes, directly or through ours.
  std::set<std::string> includedBy(llvm::StringRef source) const;

  /// The flags and the headers, as one text.
  std::string identity() const;

private:
  void configureCpu();
  void configureLevels();
  void configureCuda();

  Target kind;
  std::string architecture;
  std::vector<std::string> flags, flagsOfHost;
  std::vector<std::vector<std::string>> levelFlags;
  FileSet headerFiles;
};

} // namespace ssmc
