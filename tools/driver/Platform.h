// What generated code is compiled for, and with which options. Runs no compiler and needs none.
#pragma once

#include "passes/emit/Program.h"
#include "tools/driver/Files.h"

namespace ssmc {

class Platform {
public:
  /// An empty `arch` is the target's default.
  Platform(Target target, const std::string &arch);

  Target target() const { return kind; }
  const std::string &arch() const { return architecture; }
  const std::vector<std::string> &compileFlags() const { return flags; }
  std::string sourceExtension() const { return kind == Target::Cuda ? ".cu" : ".cpp"; }

  /// nvcc's options that choose the chip, which linking needs too.
  std::vector<std::string> gencodeFlags() const;

  /// The headers that generated code for this target may include.
  const FileSet &headers() const { return headerFiles; }

  /// The flags and the headers, as one text.
  std::string identity() const;

private:
  void configureCpu();
  void configureCuda();

  Target kind;
  std::string architecture;
  std::vector<std::string> flags;
  FileSet headerFiles;
};

} // namespace ssmc
