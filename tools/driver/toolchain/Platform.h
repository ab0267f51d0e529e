// What generated code is compiled for, and with which options. Runs no compiler and needs none.
#pragma once

#include "passes/emit/Program.h"
#include "tools/driver/support/Files.h"
#include "tools/driver/toolchain/CpuFlags.h"

#include <set>

namespace ssmc {

/// The newest major release of CUDA that this machine's driver runs, such as 13, if it has one.
std::optional<int> driverCudaRelease();

/// Names `arch`, which may be a compute capability. The default is this machine's GPU, or sm_80.
std::string cudaArchitecture(const std::string &arch);

struct Platform {
  /// If no architecture is `given`, it is the target's default.
  Platform(Target target, const std::string &given);

  const Flags &compileFlags() const { return flags.levels.front(); }
  std::string sourceExtension() const { return target == Target::Cuda ? ".cu" : ".cpp"; }

  /// The names of the headers that `source` includes, directly or through ours.
  std::set<std::string> includedBy(llvm::StringRef source) const;

  /// Adds our headers among those to a library's files.
  void addIncludes(llvm::StringRef source, FileSet &files) const;

  /// The flags and the headers, as one text.
  std::string identity() const;

  Target target;
  std::string arch;
  LibraryFlags flags; ///< For this machine's compiler.
  FileSet headers;    ///< Those that generated code for this target may include.
};

} // namespace ssmc
