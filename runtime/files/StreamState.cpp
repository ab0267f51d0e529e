// A stream object's state as safetensors. With a hop of one step, the file is that of forward's
// state. Otherwise it also has the steps that wait in the queues, as bytes.

#include "runtime/core/Stream.h"
#include "runtime/files/Transfer.h"

#include <cstring>

namespace ssmc::runtime {
namespace {

constexpr ssmc_tensor phaseLayout{"stream_phase", "int64", 0, nullptr, nullptr, sizeof(int64_t)};

/// Calls `visit` with the layout and the memory of each tensor but the phase.
template <class Visit>
void forEachTensor(const Stream &stream, Visit visit) {
  for (const Stream::Carried &each : stream.state)
    visit(each.layout, each.now.data());
  for (const auto queues : {&Stream::inputs, &Stream::outputs})
    for (const Stream::Queue &queue : stream.*queues)
      if (stream.type.hop > 1 && queue.waiting.size() > 0) {
        const std::string name =
            std::string(queues == &Stream::inputs ? "stream_in." : "stream_out.") +
            std::to_string(&queue - (stream.*queues).data());
        const int64_t bytes = int64_t(queue.waiting.size()), stride = 1;
        visit(ssmc_tensor{name.c_str(), "uint8", 1, &bytes, &stride, size_t(bytes)},
              queue.waiting.data());
      }
}

ssmc_status checkArguments(const Stream *stream, const char *path) {
  if (!path)
    return {SSMC_INVALID_ARGUMENT, "the path is null"};
  return stream ? ssmc_status{} : nullStream;
}

} // namespace

ssmc_status saveStream(const Stream *stream, const char *path) {
  if (const ssmc_status checked = checkArguments(stream, path); checked.code)
    return checked;
  return catching(SSMC_INVALID_FILE, [&] {
    NamedTensors saved;
    const auto add = [&](const ssmc_tensor &layout, const void *memory) {
      saved[layout.name] = download(hostDevice, layout, memory);
    };
    forEachTensor(*stream, add);
    if (const auto phase = int64_t(stream->phase); stream->type.hop > 1)
      add(phaseLayout, &phase);
    saveTensors(path, saved);
  });
}

ssmc_status loadStream(Stream *stream, const char *path) {
  if (const ssmc_status checked = checkArguments(stream, path); checked.code)
    return checked;
  return catching(SSMC_INVALID_FILE, [&] {
    const TensorFile file(path);
    uint64_t phase = 0;
    if (stream->type.hop > 1)
      file.read(phaseLayout, reinterpret_cast<char *>(&phase));
    if (phase >= stream->type.hop)
      throw Failure(path, "'stream_phase' is not within this stream's hop");
    std::map<char *, std::string> contents;
    forEachTensor(*stream, [&](const ssmc_tensor &layout, char *memory) {
      contents[memory] = file.laidOut(layout);
    });
    for (const auto &[memory, bytes] : contents)
      std::memcpy(memory, bytes.data(), bytes.size());
    stream->phase = size_t(phase);
  });
}

} // namespace ssmc::runtime
