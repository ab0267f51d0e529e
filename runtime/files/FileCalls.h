// The calls on files that differ between POSIX and Windows. Each sets `errno` when it fails.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>

namespace ssmc {

/// Paths are UTF-8 on every system, whatever code page a Windows program has.
inline std::filesystem::path nativePath(const std::string &path) {
  return std::u8string(path.begin(), path.end());
}

// A child process inherits neither of these files.

FILE *openToRead(const std::filesystem::path &path);
/// Fails if the file exists.
FILE *createToWrite(const std::filesystem::path &path);

/// Negative on failure.
int64_t lengthOf(FILE *file);

/// Returns once all that was written is on the disk.
bool flushToDisk(FILE *file);

} // namespace ssmc
