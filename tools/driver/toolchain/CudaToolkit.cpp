#include "tools/driver/toolchain/CudaToolkit.h"

#include "tools/driver/support/Files.h"
#include "tools/driver/support/Programs.h"
#include "tools/driver/toolchain/Gpu.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace ssmc {
namespace {

constexpr const char *installCuda =
    "install NVIDIA's CUDA toolkit (`pip install ssm-compiler[cuda]`), or set SSMC_NVCC to its "
    "nvcc; `--target cpu` and `compile --source-only` work without it";

int releaseIn(llvm::StringRef version) {
  int release = 0;
  version.split("release ").second.split('.').first.getAsInteger(10, release);
  return release;
}

} // namespace

CudaToolkit::CudaToolkit() {
  const std::string packages = environmentVariable("SSMC_NVIDIA", installedPath("../nvidia"));
  const auto inPackages = [&](const llvm::Twine &path) {
    std::vector<std::string> paths;
    for (const llvm::StringRef folder : llvm::split(packages, ':'))
      paths.push_back((folder + "/" + path).str());
    return paths;
  };
  std::vector<std::string> candidates = inPackages("cu13/bin/nvcc");
  candidates.insert(candidates.end(),
                    {"nvcc", environmentVariable("CUDA_HOME", "/usr/local/cuda") + "/bin/nvcc"});
  const std::optional<int> supported = driverCudaRelease();
  for (const std::string &candidate : findTools("SSMC_NVCC", candidates, "nvcc", installCuda)) {
    const std::string printed = runTool(candidate, {"--version"});
    const bool runs = !supported || releaseIn(printed) <= *supported;
    if (runs || nvcc.empty()) {
      nvcc = candidate;
      version = printed;
    }
    if (runs)
      break;
  }
  release = releaseIn(version);

  // The packages of CUDA 13 share a folder, where those of CUDA 12 have one each.
  std::vector<std::string> roots = inPackages(release == 12 ? "cublas" : "cu13");
  if (release == 12)
    llvm::append_range(roots, inPackages("cufft"));
  for (const std::string &root : roots)
    if (llvm::sys::fs::exists(root + "/include"))
      includeFlags.insert(includeFlags.end(), {"-isystem", root + "/include"});

  using llvm::sys::path::parent_path;
  roots.insert(roots.begin(), parent_path(parent_path(absolutePath(nvcc))).str());
  linkFlags = {"--no-device-link", "-cudart", "none"};
  for (const std::string &root : roots)
    for (const std::string &folder : {root + "/lib64", root + "/lib"})
      if (llvm::sys::fs::exists(folder))
        linkFlags.insert(linkFlags.end(), {"-L", folder, "-Xlinker", "-rpath=" + folder});
}

std::vector<std::string> CudaToolkit::libraryFlags(const std::set<std::string> &included) const {
  // NVIDIA's Python packages have each library only under its versioned name.
  std::vector<std::string> flags = {"-l:libcudart.so." + std::to_string(release)};
  if (included.contains("cublasLt.h"))
    flags.push_back("-l:libcublasLt.so." + std::to_string(release));
  if (included.contains("cufft.h"))
    flags.push_back("-l:libcufft.so." + std::to_string(release - 1));
  return flags;
}

std::string CudaToolkit::adviceFor(const std::string &message) const {
  for (const std::string header : {"cublasLt.h", "cufft.h", "device_radix_sort.cuh"})
    if (llvm::StringRef(message).contains(header + ": No such file"))
      return "the toolkit of " + nvcc + " lacks " + header +
             "; install the whole toolkit, or `pip install ssm-compiler[cuda]`";
  return "";
}

} // namespace ssmc
