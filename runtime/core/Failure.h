// Inside the runtime and the driver an error is an exception; at the C interface it is a status.
#pragma once

#include "ssmc/runtime.h"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace ssmc {

/// An error whose text is ready to print.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;

  /// "PLACE: error: PROBLEM", and then "note: ADVICE" if there is any.
  Failure(const std::string &place, const std::string &problem, const std::string &advice = "")
      : runtime_error(place + ": error: " + problem + (advice.empty() ? "" : "\nnote: " + advice)) {
  }
};

namespace runtime {

/// Formats a status. Its message lives in a thread-local buffer, so nothing is allocated.
[[gnu::format(printf, 2, 3)]] inline ssmc_status failed(ssmc_code code, const char *format, ...) {
  thread_local char message[2048];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return {code, message};
}

/// Runs `body`, and reports whatever it throws under `code`.
template <class Body>
ssmc_status catching(ssmc_code code, Body body) {
  try {
    body();
    return {};
  } catch (const std::bad_alloc &) {
    return {SSMC_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception &error) {
    return failed(code, "%s", error.what());
  }
}

} // namespace runtime
} // namespace ssmc
