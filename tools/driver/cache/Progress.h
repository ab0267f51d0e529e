#pragma once

#include <cstddef>
#include <cstdint>

namespace ssmc {

enum class ProgressStyle : uint8_t {
  Terminal, ///< One line on stderr, if that is a terminal.
  Counts,   ///< "DONE TOTAL" lines on stdout, for a caller that draws its own.
};

/// Counts compiled files. Shows nothing when there are none.
class Progress {
public:
  Progress(ProgressStyle style, size_t total);
  Progress(const Progress &) = delete;
  ~Progress();

  void advance();

private:
  void show() const;

  ProgressStyle style;
  size_t done = 0, total;
};

} // namespace ssmc
