#include "runtime/core/Stream.h"

#include "runtime/core/Denormals.h"
#include "runtime/core/Failure.h"

#include <algorithm>
#include <cstring>

namespace ssmc::runtime {
namespace {

/// Each row of a queue's `held` steps, followed by that of `count` new ones.
struct Joined {
  const Stream::Queue &queue;
  size_t held;
  const void *fresh;
  size_t count;

  /// Copies `steps` steps of each row, from `first` on, to rows that are `pitch` steps apart. The
  /// target may be the queue itself.
  void copy(size_t first, size_t steps, void *to, size_t pitch) const {
    const size_t bytes = queue.port.stepBytes;
    const size_t old = std::min(steps, held - std::min(held, first));
    for (size_t row = 0; row < queue.port.rows && steps > 0; ++row) {
      char *target = static_cast<char *>(to) + row * pitch * bytes;
      if (old > 0)
        std::memmove(target, queue.waiting.data() + (row * queue.capacity + first) * bytes,
                     old * bytes);
      if (steps > old)
        std::memcpy(target + old * bytes,
                    static_cast<const char *>(fresh) + (row * count + first + old - held) * bytes,
                    (steps - old) * bytes);
    }
  }

  void giveFirst(size_t steps, void *to) const { copy(0, steps, to, steps); }
  void keepAfter(size_t steps) const {
    copy(steps, held + count - steps, queue.waiting.data(), queue.capacity);
  }
};

/// Calls `visit` with each buffer that holds state in `first`, and the same of the other streams.
template <class Visit, class... Streams>
void forEachStateBuffer(Visit visit, const Stream &first, const Streams &...others) {
  for (size_t i = 0; i < first.state.size(); ++i)
    visit(first.state[i].now, others.state[i].now...);
  for (const auto queues : {&Stream::inputs, &Stream::outputs})
    for (size_t i = 0; i < (first.*queues).size(); ++i)
      visit((first.*queues)[i].waiting, (others.*queues)[i].waiting...);
}

} // namespace

void Stream::addArguments(const Bound &bound) {
  tensors.resize(bound.entry.arguments.size());
  if (bound.function.status >= 0)
    tensors[bound.function.status] = &status;
  for (const State::Write &write : bound.state->writes) {
    const ssmc_tensor &tensor = bound.entry.arguments[write.target];
    Carried &own = state.emplace_back(Carried{write,
                                              tensor,
                                              {tensor.shape, tensor.shape + tensor.rank},
                                              {tensor.strides, tensor.strides + tensor.rank},
                                              Buffer(tensor.bytes),
                                              Buffer(tensor.bytes)});
    own.layout.shape = own.shape.data();
    own.layout.strides = own.strides.data();
  }
  const auto mostHops = size_t(type.forward.graph.sizes[0].most);
  const auto add = [&](std::vector<Queue> &queues, const StreamType::Port &port, size_t capacity) {
    const size_t bytes = port.rows * port.stepBytes;
    queues.push_back({port, capacity, Buffer(capacity * bytes),
                      Buffer(std::max<size_t>(mostHops * port.rate, 1) * bytes)});
    tensors[port.argument] = queues.back().block.data();
  };
  for (const StreamType::Port &port : type.inputs)
    add(inputs, port, port.rate > 0 ? type.hop - 1 : 0);
  // An output's queue starts with as many zeros as it can fall behind within a hop.
  for (const StreamType::Port &port : type.outputs)
    add(outputs, port, port.rate > 0 ? (type.hop - 1) * port.rate / type.hop : 1);
}

ssmc_status Stream::allocate() {
  SizedFunction &forward = type.forward;
  sizes.resize(forward.graph.sizes[0].member + 1);
  ssmc_status result = forward.prepareCpu();
  const auto measure = [&](const Bound &bound) {
    if (scratch.empty())
      addArguments(bound);
    size_t bytes = 0;
    const ssmc_status measured = scratchBytes(bound.entry, 1, &bytes, /*coversSmaller=*/true);
    scratch.emplace_back(bytes);
    return measured;
  };
  for (const Variant &variant : forward.graph.variants)
    result = result.code ? result : variant.forward(variant.upperBounds, measure);
  if (!result.code)
    forward.noteThreads(1);
  return result;
}

ssmc_call Stream::callFor(const Bound &bound, size_t variant) {
  for (const Carried &each : state) {
    tensors[each.write.target] = each.now.data();
    tensors[each.write.value] = each.next.data();
  }
  packed.next = type.forward.resources;
  bound.entry.resources = &resources;
  bound.entry.measuredThreads = 1;
  ssmc_call call = SSMC_CALL_INIT;
  call.scratch = scratch[variant].data();
  return call;
}

/// Runs every variant whole, on whatever the blocks hold, and drops the results.
ssmc_status Stream::prepare(std::span<const void *const> weights) {
  const std::span<const Variant> variants = type.forward.graph.variants;
  std::vector<std::span<const char>> constants;
  const auto takeWeights = [&](const Bound &bound) -> ssmc_status {
    std::vector<const void *> changed = tensors;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (std::ranges::find(bound.members, int(i)) != bound.members.end())
        continue;
      if (!weights[i])
        return failed(SSMC_INVALID_ARGUMENT, "'%s' is null", bound.entry.arguments[i].name);
      changed[i] = weights[i];
      constants.emplace_back(static_cast<const char *>(weights[i]), bound.entry.arguments[i].bytes);
    }
    tensors = std::move(changed);
    return {};
  };
  ssmc_status result = variants[0].forward(variants[0].upperBounds, takeWeights);
  if (result.code)
    return result;

  const FlushDenormals flushing;
  isPrepared = false;
  packed.clear();
  for (size_t variant = 0; variant < variants.size() && !result.code; ++variant) {
    const auto runTwice = [&](const Bound &bound) {
      const ssmc_call call = callFor(bound, variant);
      // The launches that run only once have no use for packed weights.
      packed.constants.clear();
      if (const ssmc_status first = runtime::run(bound.entry, tensors.data(), &call); first.code)
        return first;
      packed.constants = constants;
      packed.constants.emplace_back(scratch[variant].data(), bound.entry.preparedBytes);
      bound.entry.isPrepared = true;
      return runtime::run(bound.entry, tensors.data(), &call);
    };
    bool served = false;
    result = type.forward.visitIfServed(variants[variant], variants[variant].compiledSizes,
                                        runTwice, served);
  }
  packed.constants.clear();
  isPrepared = !result.code;
  return result;
}

ssmc_status Stream::run(size_t hops) {
  const FlushDenormals flushing;
  sizes.back() = int64_t(hops);
  size_t variant = 0;
  const auto runPrepared = [&](const Bound &bound) {
    const ssmc_call call = callFor(bound, variant);
    bound.entry.isPrepared = true;
    return bound.function(tensors.data(), &call);
  };
  const ssmc_status result = type.forward.at(sizes.data(), runPrepared, &variant);
  if (!result.code)
    for (Carried &each : state)
      std::swap(each.now, each.next);
  return result;
}

ssmc_status Stream::process(const void *const *given, void *const *wanted, size_t steps,
                            size_t *produced) {
  if (!isPrepared)
    return {SSMC_INVALID_ARGUMENT, "the stream has no weights, since setting them failed"};
  const size_t hops = (phase + steps) / type.hop;
  if (hops > 0) {
    for (size_t i = 0; const Queue &queue : inputs)
      if (queue.port.rate > 0)
        Joined{queue, phase, given[i++], steps}.giveFirst(hops * type.hop, queue.block.data());
      else
        std::memcpy(queue.block.data(), given[i++], queue.port.stepBytes);
    if (const ssmc_status result = run(hops); result.code)
      return result;
  }
  // All inputs are read before any output is written, so that the two may share memory.
  for (size_t i = 0; i < inputs.size(); ++i)
    if (inputs[i].port.rate > 0)
      Joined{inputs[i], phase, given[i], steps}.keepAfter(hops * type.hop);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Queue &queue = outputs[i];
    const size_t rate = queue.port.rate, sent = phase * rate / type.hop;
    const size_t due = rate > 0 ? (phase + steps) * rate / type.hop - sent : 1;
    const Joined joined{queue, queue.capacity - sent, queue.block.data(),
                        rate > 0 ? hops * rate : std::min<size_t>(hops, 1)};
    if (rate > 0) {
      joined.giveFirst(due, wanted[i]);
      joined.keepAfter(due);
    } else {
      joined.keepAfter(joined.count);
      joined.giveFirst(1, wanted[i]);
    }
    if (produced)
      produced[i] = due;
  }
  phase = (phase + steps) % type.hop;
  return {};
}

ssmc_status createStream(const StreamType &type, std::span<const void *const> tensors,
                         Stream *&out) {
  ssmc_status result{};
  const ssmc_status thrown = catching(SSMC_LAUNCH_FAILED, [&] {
    auto made = std::make_unique<Stream>(type);
    result = made->allocate();
    result = result.code ? result : made->prepare(tensors);
    if (!result.code)
      out = made.release();
  });
  return thrown.code ? thrown : result;
}

ssmc_status changeWeights(Stream *stream, std::span<const void *const> tensors) {
  if (!stream)
    return nullStream;
  ssmc_status result{};
  const ssmc_status thrown =
      catching(SSMC_LAUNCH_FAILED, [&] { result = stream->prepare(tensors); });
  return thrown.code ? thrown : result;
}

void freeStream(Stream *stream) { delete stream; }

ssmc_status process(Stream *stream, std::initializer_list<const void *> inputs,
                    std::initializer_list<void *> outputs, size_t steps, size_t *produced) {
  if (!stream)
    return nullStream;
  if (steps > stream->type.longestBlock)
    return failed(SSMC_INVALID_ARGUMENT, "a block of %zu steps is longer than this stream's %zu",
                  steps, stream->type.longestBlock);
  if (steps == 0) {
    std::fill_n(produced, produced ? outputs.size() : 0, 0);
    return {};
  }
  if (std::ranges::count(inputs, nullptr) + std::ranges::count(outputs, nullptr) > 0)
    return {SSMC_INVALID_ARGUMENT, "an input or an output of the stream is null"};
  return stream->process(inputs.begin(), outputs.begin(), steps, produced);
}

void resetStream(Stream *stream) {
  if (!stream)
    return;
  forEachStateBuffer([](const Buffer &own) { std::memset(own.data(), 0, own.size()); }, *stream);
  stream->phase = 0;
}

ssmc_status copyStream(Stream *to, const Stream *from) {
  if (!to || !from)
    return nullStream;
  forEachStateBuffer(
      [](const Buffer &own, const Buffer &other) {
        std::memmove(own.data(), other.data(), own.size());
      },
      *to, *from);
  to->phase = from->phase;
  return {};
}

} // namespace ssmc::runtime
