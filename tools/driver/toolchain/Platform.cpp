#include "tools/driver/toolchain/Platform.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <dlfcn.h>

namespace ssmc {
namespace {

/// Reads every installed header except those in the other target's folders.
FileSet readHeaders(Target target) {
  const llvm::StringRef otherTarget = target == Target::Cuda ? "/cpu/" : "/cuda/";
  FileSet headers;
  for (const std::string &name : listFiles(installedPath("include"), /*followLinks=*/true))
    if (name.ends_with(".h") && !llvm::StringRef(name).contains(otherTarget))
      headers[name] = readFile(installedPath("include/" + name));
  return headers;
}

/// Whether a function of NVIDIA's driver exists and succeeds.
template <class... Arguments>
bool callDriver(const char *name, Arguments... arguments) {
  static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void *const function = driver ? dlsym(driver, name) : nullptr;
  return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

/// The first visible GPU's compute capability, such as "8.6".
std::optional<std::string> gpuCapability() {
  constexpr int majorAttribute = 75, minorAttribute = 76;
  int device = 0, major = 0, minor = 0;
  if (!callDriver("cuInit", 0U) || !callDriver("cuDeviceGet", &device, 0) ||
      !callDriver("cuDeviceGetAttribute", &major, majorAttribute, device) ||
      !callDriver("cuDeviceGetAttribute", &minor, minorAttribute, device))
    return std::nullopt;
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string cpuArchitecture(const std::string &arch) {
  if (arch.starts_with("sm_") || !llvm::Regex("^[a-z0-9._+-]*$").match(arch))
    throw Failure("ssmc", "'" + arch + "' is not a CPU architecture",
                  "give a value of -march, such as x86-64-v3; for a GPU, add `--target cuda`");
  return arch.empty() ? "native" : arch;
}

LibraryFlags cpuFlags(const std::string &arch) {
#ifdef __x86_64__
  LibraryFlags flags = x86Flags(arch);
#else
  LibraryFlags flags = otherCpuFlags(arch);
#endif
  for (Flags &level : flags.levels)
    level.emplace_back("-fopenmp");
  return flags;
}

LibraryFlags cudaFlags(const std::string &arch) {
  // -O applies to the host's code, which only starts launches. Warning 177 is about the constants
  // of a stage that its template does not read.
  Flags flags = {"-std=c++20",         "-O1",        "--expt-relaxed-constexpr",
                 "-diag-suppress=177", "-Xcompiler", "-fPIC,-fvisibility=hidden"};
  const std::string compute = "compute_" + arch.substr(3), code = "arch=" + compute + ",code=";
  llvm::append_values(flags, "-gencode", code + arch);
  // Later chips can compile the PTX, unless a suffix ties it to this one.
  if (llvm::isDigit(arch.back()))
    llvm::append_values(flags, "-gencode", code + compute);
  return {{flags}, flags};
}

} // namespace

std::optional<int> driverCudaRelease() {
  int version = 0;
  return callDriver("cuDriverGetVersion", &version) ? std::optional(version / 1000) : std::nullopt;
}

std::string cudaArchitecture(const std::string &arch) {
  std::string chosen = arch.empty() ? gpuCapability().value_or("sm_80") : arch;
  // From Hopper on, a chip's newest instructions need the suffix "a".
  auto [major, minor] = llvm::StringRef(chosen).split('.');
  if (int generation = 0; minor.size() == 1 && !major.getAsInteger(10, generation))
    chosen = ("sm_" + major + minor + (generation >= 9 ? "a" : "")).str();
  if (!llvm::Regex("^sm_(75|[89][0-9]|[1-9][0-9][0-9])[af]?$").match(chosen))
    throw Failure("ssmc", "'" + chosen + "' is not a supported GPU architecture",
                  "give sm_75 or later, such as sm_86 or sm_90a");
  return chosen;
}

Platform::Platform(Target target, const std::string &given)
    : target(target),
      arch(target == Target::Cuda ? cudaArchitecture(given) : cpuArchitecture(given)),
      flags(target == Target::Cuda ? cudaFlags(arch) : cpuFlags(arch)),
      headers(readHeaders(target)) {}

std::set<std::string> Platform::includedBy(llvm::StringRef source) const {
  std::set<std::string> names;
  for (std::vector<llvm::StringRef> unread{source}; !unread.empty();) {
    const llvm::StringRef text = unread.back();
    unread.pop_back();
    for (llvm::StringRef line : llvm::split(text, '\n')) {
      if (!line.consume_front("#include "))
        continue;
      const auto [name, isNew] = names.insert(line.trim("\"<>").str());
      if (const auto ours = headers.find(*name); isNew && ours != headers.end())
        unread.emplace_back(ours->second);
    }
  }
  return names;
}

void Platform::addIncludes(llvm::StringRef source, FileSet &files) const {
  for (const std::string &name : includedBy(source))
    if (const auto ours = headers.find(name); ours != headers.end())
      files["src/include/" + name] = ours->second;
}

std::string Platform::identity() const {
  std::string text;
  for (const Flags &level : flags.levels)
    text += llvm::join(level, " ") + "\n";
  for (const auto &[name, content] : headers)
    text += llvm::join_items('\0', "", name, content);
  return text;
}

} // namespace ssmc
