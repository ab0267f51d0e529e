#include "tools/driver/toolchain/Toolchain.h"

#include "tools/driver/support/Programs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace ssmc {
namespace {

constexpr const char *installCompiler =
    "install g++ 12 or later (`apt install g++`), or set SSMC_CXX to a C++20 compiler with OpenMP";

std::string hostProcessor() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.getValue())
      features.push_back(feature.getKey().str());
  llvm::sort(features);
  return llvm::sys::getHostCPUName().str() + " " + llvm::join(features, ",");
}

} // namespace

Toolchain::Toolchain(Target target, const std::string &arch) : compiledFor(target, arch) {
  if (target == Target::Cuda) {
    const CudaToolkit &toolkit = cuda.emplace();
    program = toolkit.nvcc;
    version = toolkit.version;
    includeFlags = toolkit.includeFlags;
    linkFlags = toolkit.linkFlags;
  } else {
    program = findTools("SSMC_CXX", {"c++"}, "a C++ compiler", installCompiler)[0];
    version = runTool(program, {"--version"});
    linkFlags = {"-fopenmp", "-lm"};
  }
}

std::string Toolchain::identity() const {
  return llvm::join_items("\n", absolutePath(program), version, llvm::join(linkFlags, " "),
                          compiledFor.arch() == "native" ? hostProcessor() : "",
                          compiledFor.identity());
}

void Toolchain::compile(const std::string &source, const std::string &object,
                        const std::vector<std::string> &flags) const {
  const std::string include = installedPath("include");
  std::vector<std::string> arguments = flags;
  llvm::append_range(arguments, includeFlags);
  arguments.insert(arguments.end(), {"-I", include, "-c", source, "-o", object});
  if (!cuda) {
    runTool(program, arguments);
    return;
  }
  for (const std::string &argument : arguments)
    if (argument.find_first_of("$`\"\\") != std::string::npos)
      throw Failure(argument, "nvcc passes paths through a shell, which would misread this one",
                    "keep $, `, \" and \\ out of the paths of SSMC_CACHE and of ssmc itself");
  try {
    runTool(program, arguments);
  } catch (const Failure &failure) {
    if (const std::string advice = cuda->adviceFor(failure.what()); !advice.empty())
      throw Failure("ssmc", "a kernel needs a header that is not installed", advice);
    throw;
  }
}

void Toolchain::linkShared(const std::vector<std::string> &inputs, llvm::StringRef sources,
                           const std::string &library) const {
  std::vector<std::string> arguments = {"-shared", "-o", library};
  llvm::append_range(arguments, inputs);
  llvm::append_range(arguments, linkFlags);
  if (cuda)
    llvm::append_range(arguments, cuda->libraryFlags(compiledFor.includedBy(sources)));
  runTool(program, arguments);
}

std::vector<std::string> Toolchain::programCommand() const {
  std::vector<std::string> command = {program, "-I", installedPath("include")};
  llvm::append_range(command, compiledFor.compileFlags());
  llvm::append_range(command, includeFlags);
  llvm::append_range(command, linkFlags);
  if (cuda)
    llvm::append_range(command, cuda->libraryFlags({"cublasLt.h", "cufft.h"}));
  return command;
}

std::string Toolchain::openmpLibrary() const {
  if (!llvm::StringRef(version).contains("clang"))
    return "gomp";
  // Clang keeps its own outside the linker's search path.
  return llvm::StringRef(runTool(program, {"-print-file-name=libomp.so"})).trim().str();
}

} // namespace ssmc
