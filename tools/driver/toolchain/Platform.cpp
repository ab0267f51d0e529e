#include "tools/driver/toolchain/Platform.h"

#include "runtime/files/ReadFile.h"
#include "tools/driver/toolchain/Gpu.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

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

} // namespace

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

Platform::Platform(Target target, const std::string &arch)
    : kind(target), architecture(arch), headerFiles(readHeaders(target)) {
  if (target == Target::Cuda)
    configureCuda();
  else
    configureCpu();
  configureLevels();
}

void Platform::configureCpu() {
  if (architecture.empty())
    architecture = "native";
  if (architecture.starts_with("sm_") || !llvm::Regex("^[a-z0-9._+-]+$").match(architecture))
    throw Failure("ssmc", "'" + architecture + "' is not a CPU architecture",
                  "give a value of -march, such as x86-64-v3; for a GPU, add `--target cuda`");
  flags = {"-std=c++20",
           "-O3",
           "-march=" + architecture,
           "-fopenmp",
           "-fno-fast-math",
           "-fno-math-errno",
           "-fno-trapping-math",
           "-fPIC",
           "-ffp-contract=off",
           "-fvisibility=hidden"};
#ifdef __x86_64__
  flags.emplace_back("-mprefer-vector-width=512");
#endif
}

void Platform::configureLevels() {
  flagsOfHost = flags;
  levelFlags = {flags};
  if (kind == Target::Cuda)
    return;
  const auto flagsFor = [&](const std::string &march, std::initializer_list<std::string> more) {
    std::vector<std::string> all = flags;
    std::ranges::replace(all, "-march=" + architecture, "-march=" + march);
    all.insert(all.end(), more);
    return all;
  };
#ifdef __x86_64__
  flagsOfHost = flagsFor("x86-64", {});
  if (architecture != portableArchitecture)
    return;
  // The search's integer products need VNNI, which only the first chips with AVX-512 lack.
  levelFlags = {flagsFor("x86-64", {}), flagsFor("x86-64-v3", {"-DSSMC_LEVEL=1"}),
                flagsFor("x86-64-v4", {"-mavx512vnni", "-DSSMC_LEVEL=2"})};
  flagsOfHost.emplace_back("-DSSMC_LEVELS=3");
#else
  if (architecture == portableArchitecture)
    levelFlags = {flagsOfHost = flagsFor("native", {})};
#endif
  flags = levelFlags.front();
}

void Platform::configureCuda() {
  architecture = cudaArchitecture(architecture);
  // -O applies to the host's code, which only starts launches. Warning 177 is about the constants
  // of a stage that its template does not read.
  const std::string compute = "compute_" + architecture.substr(3);
  flags = {"-std=c++20",
           "-O1",
           "--expt-relaxed-constexpr",
           "-diag-suppress=177",
           "-Xcompiler",
           "-fPIC,-fvisibility=hidden",
           "-gencode",
           "arch=" + compute + ",code=" + architecture};
  // Later chips can compile the PTX, unless a suffix ties it to this one.
  if (llvm::isDigit(architecture.back()))
    flags.insert(flags.end(), {"-gencode", "arch=" + compute + ",code=" + compute});
}

std::set<std::string> Platform::includedBy(llvm::StringRef source) const {
  std::set<std::string> names;
  for (std::vector<llvm::StringRef> unread{source}; !unread.empty();) {
    const llvm::StringRef text = unread.back();
    unread.pop_back();
    for (llvm::StringRef line : llvm::split(text, '\n')) {
      if (!line.consume_front("#include "))
        continue;
      const auto [name, isNew] = names.insert(line.trim("\"<>").str());
      if (const auto ours = headerFiles.find(*name); isNew && ours != headerFiles.end())
        unread.emplace_back(ours->second);
    }
  }
  return names;
}

std::string Platform::identity() const {
  std::string text;
  for (const std::vector<std::string> &level : levelFlags)
    text += llvm::join(level, " ") + "\n";
  for (const auto &[name, content] : headerFiles)
    text += llvm::join_items('\0', "", name, content);
  return text;
}

} // namespace ssmc
