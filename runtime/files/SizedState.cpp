// The state of a graph with symbolic sizes.
#include "ssmc/sized_library.h"

#include "runtime/core/Failure.h"

#include <vector>

namespace ssmc::runtime {

ssmc_status SizedFunction::createState(void *arguments) const {
  // One variant may write a patch where another writes an update, so this joins their states.
  std::vector<ssmc_tensor> largest;
  std::vector<State::Write> writes;
  std::vector<int> members;
  int status = -1;
  const auto join = [&](const Bound &bound) {
    return catching(SSMC_OUT_OF_MEMORY, [&] {
      largest.resize(bound.entry.arguments.size());
      for (size_t i = 0; const ssmc_tensor &tensor : bound.entry.arguments) {
        largest[i] = {.name = tensor.name, .bytes = std::max(largest[i].bytes, tensor.bytes)};
        ++i;
      }
      writes.insert(writes.end(), bound.state->writes.begin(), bound.state->writes.end());
      members.assign(bound.members.begin(), bound.members.end());
      status = bound.state->status;
    });
  };
  for (const Variant &variant : graph.variants)
    if (const ssmc_status joined = variant.forward(variant.upperBounds, join); joined.code)
      return joined;
  const Entry forward{largest};
  return State{graph.device, forward, members, writes, status, nullptr}.create(arguments);
}

void SizedFunction::destroyState(void *arguments) const {
  for (const Variant &variant : graph.variants)
    variant.forward(variant.upperBounds, [&](const Bound &bound) {
      bound.state->destroy(arguments);
      return ssmc_status{};
    });
}

ssmc_status SizedFunction::saveState(const void *sizes, const char *path,
                                     const void *const *tensors) const {
  return at(sizes, [&](const Bound &bound) { return bound.state->save(path, tensors); });
}

ssmc_status SizedFunction::loadState(const void *sizes, const char *path,
                                     const void *const *tensors) const {
  return at(sizes, [&](const Bound &bound) { return bound.state->load(path, tensors); });
}

} // namespace ssmc::runtime
