#include "runtime/core/Failure.h"

#include <cstdarg>
#include <cstdio>

namespace ssmc::runtime {

ssmc_status failed(ssmc_code code, const char *format, ...) {
  thread_local char message[2048];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return {code, message};
}

} // namespace ssmc::runtime
