// Finds nvcc, and says where its programs find cuBLASLt and cuFFT. A toolkit may lack those, and
// they then come from NVIDIA's Python packages, which PyTorch installs.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace ssmc {

struct CudaToolkit {
  /// Prefers an nvcc whose programs this machine's driver can run. Throws if there is none at all.
  CudaToolkit();

  /// The options that link the runtime, and the libraries whose headers are among `included`.
  std::vector<std::string> libraryFlags(const std::set<std::string> &included) const;

  /// What to do if a compiler's `message` says that a library's header is missing; else empty.
  std::string adviceFor(const std::string &message) const;

  std::string nvcc, version;
  int release = 0; ///< The major one, such as 13.
  std::vector<std::string> includeFlags, linkFlags;
};

} // namespace ssmc
