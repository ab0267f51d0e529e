#include "tools/driver/Toolchain.h"

#include "runtime/ReadFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"
#include "llvm/TargetParser/Host.h"

#include <cstdlib>

namespace ssmc {
namespace {

constexpr const char *installCompiler =
    "install g++ 12 or later (`apt install g++`), or set SSMC_CXX to a C++20 compiler with OpenMP";
constexpr const char *installCuda = "install NVIDIA's CUDA toolkit and put nvcc on PATH, or set "
                                    "SSMC_NVCC to it; `--target cpu` works without it";

std::optional<std::string> findProgram(llvm::StringRef name) {
  const auto path = llvm::sys::findProgramByName(name);
  return path && llvm::sys::fs::can_execute(*path) ? std::optional(*path) : std::nullopt;
}

/// The program that the variable names or, if it is not set, the first of `defaults` that exists.
std::string findCompiler(const char *variable, const std::vector<std::string> &defaults,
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

FileSet readHeaders(Target target) {
  FileSet headers;
  for (const std::string folder : {"common", "ssmc", target == Target::Cuda ? "cuda" : "cpu"})
    for (const std::string &file : listFiles(installedPath("include/" + folder)))
      if (const std::string name = llvm::join_items("/", folder, file); name.ends_with(".h"))
        headers[name] = readFile(installedPath("include/" + name));
  return headers;
}

} // namespace

std::string runTool(const std::string &program, const std::vector<std::string> &arguments) {
  llvm::SmallString<128> folder;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  const TemporaryFile log(std::string(folder), ".log");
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

Toolchain::Toolchain(Target target, const std::string &arch) : kind(target), architecture(arch) {
  if (target == Target::Cuda)
    configureCuda();
  else
    configureCpu();
  version = runTool(program, {"--version"});
  headerFiles = readHeaders(target);
}

void Toolchain::configureCpu() {
  if (architecture.empty())
    architecture = "native";
  if (architecture.starts_with("sm_") || !llvm::Regex("^[a-z0-9._+-]+$").match(architecture))
    throw Failure("ssmc", "'" + architecture + "' is not a CPU architecture",
                  "give a value of -march, such as x86-64-v3; for a GPU, add `--target cuda`");
  program = findCompiler("SSMC_CXX", {"c++"}, "a C++ compiler", installCompiler);
  flags = {"-std=c++20",
           "-O3",
           "-march=" + architecture,
           "-fopenmp",
           "-fno-math-errno",
           "-fno-trapping-math",
           "-fPIC",
           "-ffp-contract=fast",
           "-fvisibility=hidden"};
#ifdef __x86_64__
  flags.emplace_back("-mprefer-vector-width=512");
#endif
  linkFlags = {"-fopenmp", "-lm"};
}

void Toolchain::configureCuda() {
  if (architecture.empty())
    architecture = "sm_80";
  if (!llvm::Regex("^sm_([89][0-9]|[1-9][0-9][0-9])[af]?$").match(architecture))
    throw Failure("ssmc", "'" + architecture + "' is not a supported GPU architecture",
                  "give sm_80 or later, such as sm_90 or sm_90a");
  program = findCompiler("SSMC_NVCC", {"nvcc", "/usr/local/cuda/bin/nvcc"}, "nvcc", installCuda);

  const std::string compute = "compute_" + architecture.substr(3);
  std::vector<std::string> code = {"-gencode", "arch=" + compute + ",code=" + architecture};
  // Later chips can compile the PTX, unless a suffix ties it to this one.
  if (llvm::isDigit(architecture.back()))
    code.insert(code.end(), {"-gencode", "arch=" + compute + ",code=" + compute});
  flags = {"-std=c++20", "-O3", "--expt-relaxed-constexpr", "-Xcompiler",
           "-fPIC,-fvisibility=hidden"};
  llvm::append_range(flags, code);

  // Without --as-needed every kernel would load both libraries.
  linkFlags = {"-cudart", "shared", "-Xlinker", "--as-needed", "-lcublasLt", "-lcufft"};
  llvm::append_range(linkFlags, code);
  const std::string nvcc = absolutePath(program);
  const llvm::StringRef toolkit = llvm::sys::path::parent_path(llvm::sys::path::parent_path(nvcc));
  if (const std::string libraries = toolkit.str() + "/lib64";
      llvm::sys::fs::exists(libraries + "/libcudart.so"))
    linkFlags.insert(linkFlags.end(), {"-Xlinker", "-rpath=" + libraries});
}

std::string Toolchain::identity() const {
  std::string text =
      llvm::join_items("\n", absolutePath(program), version, llvm::join(flags, " "),
                       llvm::join(linkFlags, " "), architecture == "native" ? hostProcessor() : "");
  for (const auto &[name, content] : headerFiles)
    text += llvm::join_items('\0', "", name, content);
  return text;
}

void Toolchain::compile(const std::string &source, const std::string &object) const {
  const std::string include = installedPath("include");
  if (kind == Target::Cuda)
    for (const std::string &path : {source, include})
      if (path.find_first_of("$`\"\\") != std::string::npos)
        throw Failure(path, "nvcc passes paths through a shell, which would misread this one",
                      "keep $, `, \" and \\ out of the paths of SSMC_CACHE and of ssmc itself");
  std::vector<std::string> arguments = flags;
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
  return findCompiler("SSMC_AR", {"ar"}, "ar", "install it (`apt install binutils`)");
}

} // namespace ssmc
