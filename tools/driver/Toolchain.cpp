#include "tools/driver/Toolchain.h"

#include "runtime/ReadFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/TargetParser/Host.h"

#include <cstdlib>

namespace ssmc {
namespace {

constexpr const char *installCompiler =
    "install g++ 12 or later (`apt install g++`), or set SSMC_CXX to a C++20 compiler with OpenMP";
constexpr const char *installCuda =
    "install NVIDIA's CUDA toolkit (`pip install ssm-compiler[cuda]`), or set SSMC_NVCC to its "
    "nvcc; `--target cpu` and `compile --source-only` work without it";

std::optional<std::string> findProgram(llvm::StringRef name) {
  const auto path = llvm::sys::findProgramByName(name);
  return path && llvm::sys::fs::can_execute(*path) ? std::optional(*path) : std::nullopt;
}

/// The program that the variable names or, if it is not set, the first of `defaults` that exists.
std::string findTool(const char *variable, const std::vector<std::string> &defaults,
                     const std::string &what, const std::string &advice) {
  if (const char *chosen = std::getenv(variable); chosen && *chosen) {
    if (auto path = findProgram(chosen))
      return *path;
    throw Failure("ssmc", std::string(variable) + " names '" + chosen + "', which is no program",
                  advice);
  }
  for (const std::string &name : defaults)
    if (auto path = findProgram(name))
      return *path;
  throw Failure("ssmc", what + " was not found", advice);
}

std::string hostProcessor() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.getValue())
      features.push_back(feature.getKey().str());
  llvm::sort(features);
  return llvm::sys::getHostCPUName().str() + " " + llvm::join(features, ",");
}

std::string cudaHome() {
  const char *home = std::getenv("CUDA_HOME");
  return home && *home ? home : "/usr/local/cuda";
}

std::vector<std::string> cudaLinkFlags(const std::string &program) {
  const std::string nvcc = absolutePath(program);
  const llvm::StringRef toolkit = llvm::sys::path::parent_path(llvm::sys::path::parent_path(nvcc));
  // Without --as-needed every kernel would load every library. NVIDIA's Python packages have each
  // only under its versioned name.
  if (const std::string libraries = toolkit.str() + "/lib";
      llvm::sys::fs::exists(libraries + "/libcudart.so.13"))
    return {"-cudart",
            "none",
            "-Xlinker",
            "--as-needed",
            "-L",
            libraries,
            "-l:libcudart.so.13",
            "-l:libcublasLt.so.13",
            "-l:libcufft.so.12",
            "-Xlinker",
            "-rpath=" + libraries};
  std::vector<std::string> flags = {"-cudart",     "shared",     "-Xlinker",
                                    "--as-needed", "-lcublasLt", "-lcufft"};
  if (const std::string libraries = toolkit.str() + "/lib64";
      llvm::sys::fs::exists(libraries + "/libcudart.so"))
    flags.insert(flags.end(), {"-Xlinker", "-rpath=" + libraries});
  return flags;
}

} // namespace

std::string runTool(const std::string &program, const std::vector<std::string> &arguments) {
  const TemporaryFile log(temporaryFolder(), ".log");
  writeFile(log.path(), "");

  std::vector<llvm::StringRef> command{program};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::string problem;
  const int status = llvm::sys::ExecuteAndWait(program, command, std::nullopt,
                                               {"", log.path(), log.path()}, 0, 0, &problem);
  std::string printed = readFile(log.path());
  if (status != 0)
    throw Failure("ssmc", "this command failed: " + llvm::join(command, " ") + "\n" +
                              llvm::StringRef(printed + problem).take_front(8000).rtrim().str());
  return printed;
}

Toolchain::Toolchain(Target target, const std::string &arch) : compiledFor(target, arch) {
  if (target == Target::Cuda) {
    program = findTool("SSMC_NVCC",
                       {installedPath("../nvidia/cu13/bin/nvcc"), "nvcc", cudaHome() + "/bin/nvcc"},
                       "nvcc", installCuda);
    linkFlags = cudaLinkFlags(program);
    llvm::append_range(linkFlags, compiledFor.gencodeFlags());
  } else {
    program = findTool("SSMC_CXX", {"c++"}, "a C++ compiler", installCompiler);
    linkFlags = {"-fopenmp", "-lm"};
  }
  version = runTool(program, {"--version"});
}

std::string Toolchain::identity() const {
  return llvm::join_items("\n", absolutePath(program), version, llvm::join(linkFlags, " "),
                          compiledFor.arch() == "native" ? hostProcessor() : "",
                          compiledFor.identity());
}

void Toolchain::compile(const std::string &source, const std::string &object) const {
  const std::string include = installedPath("include");
  if (compiledFor.target() == Target::Cuda)
    for (const std::string &path : {source, include})
      if (path.find_first_of("$`\"\\") != std::string::npos)
        throw Failure(path, "nvcc passes paths through a shell, which would misread this one",
                      "keep $, `, \" and \\ out of the paths of SSMC_CACHE and of ssmc itself");
  std::vector<std::string> arguments = compiledFor.compileFlags();
  arguments.insert(arguments.end(), {"-I", include, "-c", source, "-o", object});
  runTool(program, arguments);
}

void Toolchain::linkShared(const std::vector<std::string> &inputs,
                           const std::string &library) const {
  std::vector<std::string> arguments = {"-shared", "-o", library};
  llvm::append_range(arguments, inputs);
  llvm::append_range(arguments, linkFlags);
  runTool(program, arguments);
}

std::string Toolchain::openmpLibrary() const {
  if (!llvm::StringRef(version).contains("clang"))
    return "gomp";
  // Clang keeps its own outside the linker's search path.
  return llvm::StringRef(runTool(program, {"-print-file-name=libomp.so"})).trim().str();
}

std::string findArchiver() {
  return findTool("SSMC_AR", {"ar"}, "ar", "install it (`apt install binutils`)");
}

std::string findGraphviz() {
  return findTool("SSMC_DOT", {"dot"}, "Graphviz's dot",
                  "install it (`apt install graphviz`), or draw to a file that ends in .dot");
}

} // namespace ssmc
