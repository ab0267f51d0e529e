// Safetensors for C programs, and the weights of generated libraries.
#include "runtime/files/Transfer.h"
#include "ssmc/library.h"

#include <utility>

using namespace ssmc::runtime;

struct ssmc_file : TensorFile {
  using TensorFile::TensorFile;
};

ssmc_status ssmc_file_open(const char *path, ssmc_file **out) {
  if (!path || !out)
    return {SSMC_INVALID_ARGUMENT, "ssmc_file_open was given a null pointer"};
  *out = nullptr;
  return catching(SSMC_INVALID_FILE, [&] { *out = new ssmc_file(path); });
}

ssmc_status ssmc_file_read(const ssmc_file *file, const ssmc_tensor *tensor, void *out) {
  if (!file || !tensor || (!out && tensor->bytes > 0))
    return {SSMC_INVALID_ARGUMENT, "ssmc_file_read was given a null pointer"};
  return catching(SSMC_INVALID_FILE, [&] { file->read(*tensor, static_cast<char *>(out)); });
}

void ssmc_file_close(ssmc_file *file) { delete file; }

namespace ssmc::runtime {

ssmc_status loadWeights(const Members &members, const char *path, void *weights) {
  if (!path || !weights)
    return {SSMC_INVALID_ARGUMENT, "the path or the weights struct is null"};
  return catching(SSMC_INVALID_FILE, [&] {
    const TensorFile file(path);
    Allocations loaded(members.device);
    for (size_t member = 0; const ssmc_tensor &tensor : members.tensors)
      loaded.add(member++, tensor, file.laidOut(tensor));
    loaded.moveTo(weights);
  });
}

ssmc_status saveWeights(const Members &members, const char *path, const void *weights) {
  if (!path || !weights)
    return {SSMC_INVALID_ARGUMENT, "the path or the weights struct is null"};
  return catching(SSMC_INVALID_FILE, [&] {
    NamedTensors tensors;
    for (const auto *member = static_cast<void *const *>(weights);
         const ssmc_tensor &tensor : members.tensors)
      tensors[tensor.name] = download(members.device, tensor, *member++);
    saveTensors(path, tensors);
  });
}

void freeWeights(const Members &members, void *weights) {
  if (weights)
    for (void *&pointer : std::span(static_cast<void **>(weights), members.tensors.size()))
      members.device.release(std::exchange(pointer, nullptr));
}

} // namespace ssmc::runtime
