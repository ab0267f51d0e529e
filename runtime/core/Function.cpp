#include "ssmc/library.h"

namespace ssmc::runtime {

/// Stands for an optional argument that the caller has left null.
constexpr char absent = 0;

ssmc_status Function::operator()(const void **tensors, const ssmc_call *call) const {
  if (const ssmc_status checked = checkCall(entry, call); checked.code)
    return checked;
  char *tape = static_cast<char *>(call->tape);
  const bool statusIsHidden = status >= 0 && !tensors[status];
  if (statusIsHidden)
    tensors[status] = static_cast<char *>(call->scratch) + statusOffset;
  if (!isForward)
    for (const auto &[input, offset] : taped)
      tensors[input] = tape + offset;
  for (const int argument : optional)
    if (!tensors[argument])
      tensors[argument] = &absent;

  if (const ssmc_status result = run(entry, tensors, call); result.code)
    return result;
  for (const int result : cleared)
    if (tensors[result] != &absent)
      if (Status problem = device.clear(const_cast<void *>(tensors[result]),
                                        entry.arguments[result].bytes, call->stream))
        return {SSMC_LAUNCH_FAILED, problem};

  if (isForward)
    for (const auto &[input, offset] : taped)
      if (Status problem =
              device.copy({.start = {tape + offset, static_cast<const char *>(tensors[input])},
                           .stretch = Index(entry.arguments[input].bytes)},
                          call->stream))
        return {SSMC_LAUNCH_FAILED, problem};
  if (status < 0 || (!statusIsHidden && &device != &hostDevice))
    return {};
  int64_t written = 0;
  if (Status problem =
          device.await(static_cast<const int64_t *>(tensors[status]), &written, call->stream))
    return {SSMC_LAUNCH_FAILED, problem};
  return describeStatus(written);
}

} // namespace ssmc::runtime
