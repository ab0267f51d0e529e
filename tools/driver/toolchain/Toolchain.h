// The user's C++ compiler or nvcc.
#pragma once

#include "tools/driver/toolchain/CudaToolkit.h"
#include "tools/driver/toolchain/Platform.h"

namespace ssmc {

class Toolchain {
public:
  /// Says what to install if the compiler is missing. An empty `arch` is the target's default.
  Toolchain(Target target, const std::string &arch);

  const Platform &platform() const { return compiledFor; }

  /// Everything other than the source on which the machine code depends.
  std::string identity() const;

  /// `flags` are one of the platform's lists.
  void compile(const std::string &source, const std::string &object,
               const std::vector<std::string> &flags) const;

  /// `inputs` are objects, archives and further options. `sources` is the code of them all.
  void linkShared(const std::vector<std::string> &inputs, llvm::StringRef sources,
                  const std::string &library) const;

  /// The compiler and all its options, for a program of one source that may use any template.
  std::vector<std::string> programCommand() const;

  /// The name or path of the OpenMP library that the CPU compiler's objects need.
  std::string openmpLibrary() const;

private:
  Platform compiledFor;
  std::string program, version;
  std::vector<std::string> includeFlags, linkFlags;
  std::optional<CudaToolkit> cuda;
};

} // namespace ssmc
