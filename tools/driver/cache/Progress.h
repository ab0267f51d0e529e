#pragma once

#include <cstdint>
#include <cstdio>
#include <unistd.h>

namespace ssmc {

enum class ProgressStyle : uint8_t {
  Terminal, ///< One line on stderr, if that is a terminal.
  Counts,   ///< "DONE TOTAL" lines on stdout, for a caller that draws its own.
};

/// Counts compiled files. Shows nothing when there are none.
class Progress {
public:
  Progress(ProgressStyle style, size_t total) : style(style), total(total) {
    if (total > 0)
      advance(0);
  }
  Progress(const Progress &) = delete;
  ~Progress() {
    if (total > 0 && style == ProgressStyle::Terminal && isatty(STDERR_FILENO))
      std::fputs("\r\033[K", stderr);
  }

  void advance(size_t count = 1) {
    done += count;
    if (style == ProgressStyle::Counts) {
      std::printf("%zu %zu\n", done, total);
      std::fflush(stdout);
    } else if (isatty(STDERR_FILENO)) {
      std::fprintf(stderr, "\rssmc: compiling kernels %zu/%zu", done, total);
    }
  }

private:
  ProgressStyle style;
  size_t done = 0, total;
};

} // namespace ssmc
