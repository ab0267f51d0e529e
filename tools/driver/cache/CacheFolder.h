// The folder that holds the kernel cache: private to its user, shared by processes, and bounded.
#pragma once

#include "tools/driver/support/Files.h"

namespace ssmc {

/// A key. It starts the name of each file of an entry.
std::string hashText(llvm::StringRef text);

class CacheFolder {
public:
  CacheFolder();

  const std::string &path() const { return root; }

  /// Writes a file, with a checksum at its end, where ELF's readers never look.
  static void publish(const std::string &content, const std::string &destination);
  /// A file's content, if it is as it was published. It then counts as recently used.
  static std::optional<std::string> use(const std::string &path);

  /// Removes the entries that were used longest ago, if there are too many, and what killed
  /// processes have left. It looks at most once a minute.
  void trim() const;

  /// The right to build one entry. It only saves work, so where locks fail everyone has it.
  class Claim {
  public:
    Claim(const CacheFolder &folder, llvm::StringRef key, bool wait);
    Claim(const Claim &) = delete;
    ~Claim();
    explicit operator bool() const { return granted; }

  private:
    int descriptor;
    bool granted;
  };

private:
  std::string root;
  uint64_t mostBytes;
};

} // namespace ssmc
