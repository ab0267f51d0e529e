// Reads files. Each failure is a `Failure` that names the file.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace ssmc {

class InputFile {
public:
  explicit InputFile(std::string path);

  uint64_t size() const;
  /// The next bytes: `most` of them, or all that are left.
  std::string read(uint64_t most);

private:
  [[noreturn]] void fail() const;

  std::string path;
  std::unique_ptr<FILE, int (*)(FILE *)> file;
};

inline std::string readFile(const std::string &path, uint64_t most = UINT64_MAX) {
  return InputFile(path).read(most);
}

} // namespace ssmc
