// How the emulator tells a test what ran and what went wrong.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace ssmc::emulator {

/// Appends a line to the file that SSMC_EMULATOR_LOG names, if it names one. It ends in the stream,
/// unless that is the default one.
inline void log(std::string line, const void *stream = nullptr) {
  const char *path = std::getenv("SSMC_EMULATOR_LOG");
  if (!path)
    return;
  if (stream)
    line += " on " + std::to_string(reinterpret_cast<uintptr_t>(stream));
  FILE *file = std::fopen(path, "a");
  if (!file) {
    std::perror(path);
    std::abort();
  }
  std::fprintf(file, "%s\n", line.c_str());
  std::fclose(file);
}

/// The rule that this host thread broke last.
inline thread_local const char *broken_rule = "";

/// Notes a broken rule, and returns the status that the real library has for it.
template <class Status>
Status refuse(Status status, const char *rule) {
  broken_rule = rule;
  std::fprintf(stderr, "emulator: %s\n", rule);
  return status;
}

/// Ends the running grid, from one of its threads.
[[noreturn]] void fault(const char *rule);

inline bool is_aligned(const void *p, size_t bytes) {
  return reinterpret_cast<uintptr_t>(p) % bytes == 0;
}

/// A byte that makes a NaN of every floating-point type.
constexpr int poison = 0xff;

} // namespace ssmc::emulator
