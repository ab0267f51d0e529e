// The folder that holds the kernel cache: private to its user, shared by processes, and bounded.
#pragma once

#include "tools/driver/support/Files.h"

namespace ssmc {

/// An entry is a few files whose names start with its key, which comes from `hashText`.
class CacheFolder {
public:
  CacheFolder();

  /// Writes a file, with a checksum at its end, where ELF's readers never look.
  static void publish(const std::string &content, const std::string &destination);
  /// Publishes a file that only saves time, so a full or read-only cache is no error.
  void offer(const std::string &content, const std::string &destination) const;
  /// A file's content, if it is as it was published. It then counts as recently used.
  static std::optional<std::string> use(const std::string &file);

  /// The file in which the Python package keeps the recordings that `description` stands for.
  std::string recordingsFile(llvm::StringRef description) const;

  /// Removes the least recently used entries while the cache is too large, and the temporary files
  /// of killed processes. It runs at most once a minute.
  void trim() const;

  /// A lock on building one entry. It only saves work, so it is granted if locking is unsupported.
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

  const std::string path;

private:
  uint64_t mostBytes;
};

} // namespace ssmc
