#include "tools/driver/Platform.h"

#include "runtime/ReadFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

namespace ssmc {
namespace {

FileSet readHeaders(Target target) {
  FileSet headers;
  for (const std::string folder : {"common", "ssmc", target == Target::Cuda ? "cuda" : "cpu"})
    for (const std::string &file : listFiles(installedPath("include/" + folder)))
      if (const std::string name = llvm::join_items("/", folder, file); name.ends_with(".h"))
        headers[name] = readFile(installedPath("include/" + name));
  return headers;
}

} // namespace

Platform::Platform(Target target, const std::string &arch)
    : kind(target), architecture(arch), headerFiles(readHeaders(target)) {
  if (target == Target::Cuda)
    configureCuda();
  else
    configureCpu();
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
           "-fno-math-errno",
           "-fno-trapping-math",
           "-fPIC",
           "-ffp-contract=fast",
           "-fvisibility=hidden"};
#ifdef __x86_64__
  flags.emplace_back("-mprefer-vector-width=512");
#endif
}

void Platform::configureCuda() {
  if (architecture.empty())
    architecture = "sm_80";
  if (!llvm::Regex("^sm_([89][0-9]|[1-9][0-9][0-9])[af]?$").match(architecture))
    throw Failure("ssmc", "'" + architecture + "' is not a supported GPU architecture",
                  "give sm_80 or later, such as sm_90 or sm_90a");
  flags = {"-std=c++20", "-O3", "--expt-relaxed-constexpr", "-Xcompiler",
           "-fPIC,-fvisibility=hidden"};
  llvm::append_range(flags, gencodeFlags());
}

std::vector<std::string> Platform::gencodeFlags() const {
  const std::string compute = "compute_" + architecture.substr(3);
  std::vector<std::string> code = {"-gencode", "arch=" + compute + ",code=" + architecture};
  // Later chips can compile the PTX, unless a suffix ties it to this one.
  if (llvm::isDigit(architecture.back()))
    code.insert(code.end(), {"-gencode", "arch=" + compute + ",code=" + compute});
  return code;
}

std::string Platform::identity() const {
  std::string text = llvm::join(flags, " ");
  for (const auto &[name, content] : headerFiles)
    text += llvm::join_items('\0', "", name, content);
  return text;
}

} // namespace ssmc
