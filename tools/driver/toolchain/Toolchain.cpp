#include "tools/driver/toolchain/Toolchain.h"

#include "tools/driver/support/Programs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace ssmc {
namespace {

constexpr const char *installCompiler =
    "install g++ 12 or later (`apt install g++`), or set SSMC_CXX to a C++20 compiler with OpenMP";
constexpr const char *installCuda =
    "install NVIDIA's CUDA toolkit (`pip install ssm-compiler[cuda]`), or set SSMC_NVCC to its "
    "nvcc; `--target cpu` and `compile --source-only` work without it";

int releaseIn(llvm::StringRef version) {
  int release = 0;
  version.split("release ").second.split('.').first.getAsInteger(10, release);
  return release;
}

std::string hostProcessor() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.getValue())
      features.push_back(feature.getKey().str());
  llvm::sort(features);
  return llvm::sys::getHostCPUName().str() + " " + llvm::join(features, ",");
}

} // namespace

Toolchain::Toolchain(Target target, const std::string &arch) : platform(target, arch) {
  if (target == Target::Cuda) {
    findCuda();
  } else {
    program = findTools("SSMC_CXX", {"c++"}, "a C++ compiler", installCompiler)[0];
    version = runTool(program, {"--version"});
    linkFlags = {"-fopenmp", "-lm"};
  }
}

void Toolchain::findCuda() {
  const std::string packages = environmentVariable("SSMC_NVIDIA", installedPath("../nvidia"));
  const auto inPackages = [&](const llvm::Twine &path) {
    std::vector<std::string> paths;
    for (const llvm::StringRef folder : llvm::split(packages, ':'))
      paths.push_back((folder + "/" + path).str());
    return paths;
  };
  std::vector<std::string> candidates = inPackages("cu13/bin/nvcc");
  llvm::append_values(candidates, "nvcc",
                      environmentVariable("CUDA_HOME", "/usr/local/cuda") + "/bin/nvcc");
  const std::optional<int> supported = driverCudaRelease();
  for (const std::string &candidate : findTools("SSMC_NVCC", candidates, "nvcc", installCuda)) {
    const std::string printed = runTool(candidate, {"--version"});
    const bool runs = !supported || releaseIn(printed) <= *supported;
    if (runs || program.empty()) {
      program = candidate;
      version = printed;
    }
    if (runs)
      break;
  }
  cudaRelease = releaseIn(version);

  // The packages of CUDA 13 share a folder, where those of CUDA 12 have one each.
  std::vector<std::string> roots = inPackages(cudaRelease == 12 ? "cublas" : "cu13");
  if (cudaRelease == 12)
    llvm::append_range(roots, inPackages("cufft"));
  llvm::append_range(roots, inPackages("cudnn"));
  for (const std::string &root : roots)
    if (fs::exists(root + "/include"))
      includeFlags.insert(includeFlags.end(), {"-isystem", root + "/include"});

  roots.insert(roots.begin(), parent_path(parent_path(absolutePath(program))).str());
  linkFlags = {"--no-device-link", "-cudart", "none"};
  for (const std::string &root : roots)
    for (const std::string &folder : {root + "/lib64", root + "/lib"})
      if (fs::exists(folder))
        linkFlags.insert(linkFlags.end(), {"-L", folder, "-Xlinker", "-rpath=" + folder});
}

Flags Toolchain::cudaLibraries(const std::set<std::string> &included) const {
  // NVIDIA's Python packages have each library only under its versioned name.
  Flags flags = {"-l:libcudart.so." + std::to_string(cudaRelease)};
  if (included.contains("cublasLt.h"))
    flags.push_back("-l:libcublasLt.so." + std::to_string(cudaRelease));
  if (included.contains("cufft.h"))
    flags.push_back("-l:libcufft.so." + std::to_string(cudaRelease - 1));
  if (included.contains("cudnn.h"))
    flags.emplace_back("-l:libcudnn.so.9");
  return flags;
}

std::string Toolchain::identity() const {
  return llvm::join_items("\n", absolutePath(program), version, llvm::join(linkFlags, " "),
                          platform.arch == "native" ? hostProcessor() : "", platform.identity());
}

void Toolchain::compile(const std::string &source, const std::string &object,
                        const Flags &flags) const {
  const std::string include = installedPath("include");
  std::vector<std::string> arguments = flags;
  llvm::append_range(arguments, includeFlags);
  arguments.insert(arguments.end(), {"-I", include, "-c", source, "-o", object});
  for (const std::string &argument : arguments)
    if (platform.target == Target::Cuda && argument.find_first_of("$`\"\\") != std::string::npos)
      throw Failure(argument, "nvcc passes paths through a shell, which would misread this one",
                    "keep $, `, \" and \\ out of the paths of SSMC_CACHE and of ssmc itself");
  try {
    runTool(program, arguments);
  } catch (const Failure &failure) {
    for (const std::string header : {"cublasLt.h", "cudnn.h", "cufft.h", "device_radix_sort.cuh"})
      if (llvm::StringRef(failure.what()).contains(header + ": No such file"))
        throw Failure("ssmc", "a kernel needs a header that is not installed",
                      "the toolkit of " + program + " lacks " + header +
                          "; install the whole toolkit, or `pip install ssm-compiler[cuda]`");
    throw;
  }
}

void Toolchain::linkShared(const std::vector<std::string> &inputs, llvm::StringRef sources,
                           const std::string &library) const {
  std::vector<std::string> arguments = {"-shared", "-o", library};
  llvm::append_range(arguments, inputs);
  llvm::append_range(arguments, linkFlags);
  if (platform.target == Target::Cuda)
    llvm::append_range(arguments, cudaLibraries(platform.includedBy(sources)));
  runTool(program, arguments);
}

std::vector<std::string> Toolchain::programCommand() const {
  std::vector<std::string> command = {program, "-I", installedPath("include")};
  llvm::append_range(command, platform.compileFlags());
  llvm::append_range(command, includeFlags);
  llvm::append_range(command, linkFlags);
  if (platform.target == Target::Cuda)
    llvm::append_range(command, cudaLibraries({"cublasLt.h", "cudnn.h", "cufft.h"}));
  return command;
}

std::string Toolchain::openmpLibrary() const {
  if (!llvm::StringRef(version).contains("clang"))
    return "gomp";
  // Clang keeps its own outside the linker's search path.
  return llvm::StringRef(runTool(program, {"-print-file-name=libomp.so"})).trim().str();
}

} // namespace ssmc
