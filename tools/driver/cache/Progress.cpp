#include "tools/driver/cache/Progress.h"

#include <cstdio>
#include <unistd.h>

namespace ssmc {

Progress::Progress(ProgressStyle style, size_t total) : style(style), total(total) {
  if (total > 0)
    show();
}

Progress::~Progress() {
  if (total > 0 && style == ProgressStyle::Terminal && isatty(STDERR_FILENO))
    std::fputs("\r\033[K", stderr);
}

void Progress::advance() {
  ++done;
  show();
}

void Progress::show() const {
  if (style == ProgressStyle::Counts) {
    std::printf("%zu %zu\n", done, total);
    std::fflush(stdout);
  } else if (isatty(STDERR_FILENO)) {
    std::fprintf(stderr, "\rssmc: compiling kernels %zu/%zu", done, total);
  }
}

} // namespace ssmc
