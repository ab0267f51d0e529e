#include "ssmc/library.h"

#include "runtime/files/Transfer.h"

#include <algorithm>
#include <utility>

namespace ssmc::runtime {
namespace {

bool isState(const State &state, int tensor) {
  return tensor == state.status || std::ranges::any_of(state.writes, [&](State::Write write) {
           return tensor == write.target || tensor == write.value || tensor == write.positions;
         });
}

ssmc_status checkPointers(const State &state, const void *const *tensors) {
  const auto missing = [&](int tensor) { return tensor >= 0 && !tensors[tensor]; };
  int null = -1;
  for (const auto &[target, value, positions] : state.writes)
    for (int tensor : {target, value, positions})
      null = missing(tensor) ? tensor : null;
  if (null >= 0)
    return failed(SSMC_INVALID_ARGUMENT, "'%s' is null", state.forward.arguments[null].name);
  return {};
}

bool fits(const ssmc_tensor &value, const ssmc_tensor &target) {
  return std::string_view(value.dtype) == target.dtype &&
         std::equal(value.shape, value.shape + value.rank, target.shape,
                    target.shape + target.rank);
}

Copy copyFor(const State &state, State::Write write, const void *const *tensors) {
  const ssmc_tensor &to = state.forward.arguments[write.target],
                    &from = state.forward.arguments[write.value];
  Copy copy{{static_cast<char *>(const_cast<void *>(tensors[write.target])),
             static_cast<const char *>(tensors[write.value])}};
  if (write.positions < 0 && to.bytes == from.bytes &&
      std::equal(to.strides, to.strides + to.rank, from.strides)) {
    copy.stretch = Index(to.bytes);
    return copy;
  }
  const auto element = Index(dtypeNamed(to.dtype).bytes);
  // If a patch has a lower rank than its target, its first axis indexes the target's leading axes.
  const size_t joined = to.rank - from.rank;
  for (size_t axis = 0; axis < joined; ++axis)
    copy.axes[copy.rank++] = {1, to.strides[axis] * element, 0, nullptr, true, to.shape[axis]};
  for (size_t own = 0, axis = joined; axis < to.rank; ++own, ++axis) {
    const bool patched = joined > 0 ? own == 0 : from.shape[own] != to.shape[axis];
    if (patched || to.shape[axis] > 1)
      copy.axes[copy.rank++] = {from.shape[own],
                                to.strides[axis] * element,
                                from.strides[own] * element,
                                patched ? static_cast<const Index *>(tensors[write.positions])
                                        : nullptr,
                                false,
                                to.shape[axis]};
  }
  for (copy.stretch = element; copy.rank > 0; copy.stretch *= copy.axes[--copy.rank].size)
    if (const Copy::Axis &last = copy.axes[copy.rank - 1];
        last.positions || last.toStep != copy.stretch || last.fromStep != copy.stretch)
      break;
  for (const Copy::Axis &axis : std::span(copy.axes, copy.rank))
    copy.count *= axis.size;
  return copy;
}

} // namespace

ssmc_status State::create(void *arguments) const {
  if (!arguments)
    return {SSMC_INVALID_ARGUMENT, "the arguments struct is null"};
  return catching(SSMC_LAUNCH_FAILED, [&] {
    Allocations made(device);
    for (size_t member = 0; member < members.size(); ++member)
      if (const ssmc_tensor &tensor = forward.arguments[members[member]];
          isState(*this, members[member]))
        made.add(member, tensor, std::string(tensor.bytes, 0));
    made.moveTo(arguments);
  });
}

void State::destroy(void *arguments) const {
  for (size_t member = 0; arguments && member < members.size(); ++member)
    if (isState(*this, members[member]))
      device.release(std::exchange(static_cast<void **>(arguments)[member], nullptr));
}

ssmc_status State::commit(const void *const *tensors, const ssmc_call *call) const {
  if (!call)
    return {SSMC_INVALID_ARGUMENT, "the ssmc_call is null"};
  if (const ssmc_status checked = checkPointers(*this, tensors); checked.code)
    return checked;
  if (int64_t written = 0; status >= 0 && tensors[status]) {
    if (Status problem =
            device.await(static_cast<const int64_t *>(tensors[status]), &written, call->stream))
      return {SSMC_LAUNCH_FAILED, problem};
    if (written)
      return describeStatus(written);
  }
  for (const auto &[target, value, positions] : writes)
    if (positions < 0 && !fits(forward.arguments[value], forward.arguments[target]))
      return failed(SSMC_INVALID_ARGUMENT, "'%s' has another shape or dtype than its old memory",
                    forward.arguments[value].name);
  for (const Write &write : writes)
    if (Status problem = device.copy(copyFor(*this, write, tensors), call->stream))
      return {SSMC_LAUNCH_FAILED, problem};
  return {};
}

ssmc_status State::save(const char *path, const void *const *tensors) const {
  if (!path)
    return {SSMC_INVALID_ARGUMENT, "the path is null"};
  return catching(SSMC_INVALID_FILE, [&] {
    NamedTensors saved;
    for (const Write &write : writes) {
      const ssmc_tensor &layout = forward.arguments[write.target];
      saved[layout.name] = download(device, layout, tensors[write.target]);
    }
    saveTensors(path, saved);
  });
}

ssmc_status State::load(const char *path, const void *const *tensors) const {
  if (!path)
    return {SSMC_INVALID_ARGUMENT, "the path is null"};
  if (const ssmc_status checked = checkPointers(*this, tensors); checked.code)
    return checked;
  return catching(SSMC_INVALID_FILE, [&] {
    const TensorFile file(path);
    std::map<int, std::string> contents;
    for (const Write &write : writes)
      contents[write.target] = file.laidOut(forward.arguments[write.target]);
    for (const auto &[target, bytes] : contents) {
      require(device.synchronize(), forward.arguments[target]);
      require(device.upload(const_cast<void *>(tensors[target]), bytes.data(), bytes.size()),
              forward.arguments[target]);
    }
  });
}

} // namespace ssmc::runtime
