// The user's C++ compiler or nvcc.
#pragma once

#include "tools/driver/toolchain/Platform.h"

namespace ssmc {

class Toolchain {
public:
  /// Says what to install if the compiler is missing. An empty `arch` is the target's default.
  Toolchain(Target target, const std::string &arch);

  /// Everything other than the source on which the machine code depends.
  std::string identity() const;

  /// `flags` are one of the platform's lists.
  void compile(const std::string &source, const std::string &object, const Flags &flags) const;

  /// `inputs` are objects, archives and further options. `sources` is the code of them all.
  void linkShared(const std::vector<std::string> &inputs, llvm::StringRef sources,
                  const std::string &library) const;

  /// The compiler and all its options, for a program of one source that may use any template.
  std::vector<std::string> programCommand() const;

  /// The name or path of the OpenMP library that the CPU compiler's objects need.
  std::string openmpLibrary() const;

  const Platform platform;

private:
  /// Prefers an nvcc whose programs this machine's driver can run. A toolkit may lack cuBLASLt and
  /// cuFFT, and they then come from NVIDIA's Python packages, which PyTorch installs.
  void findCuda();
  /// The options that link CUDA's runtime, and the libraries whose headers are among `included`.
  Flags cudaLibraries(const std::set<std::string> &included) const;

  std::string program, version;
  Flags includeFlags, linkFlags;
  int cudaRelease = 0; ///< The major one, such as 13.
};

} // namespace ssmc
