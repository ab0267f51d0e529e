// Safetensors for C programs, and the weights of generated libraries.
#include "runtime/Failure.h"
#include "runtime/TensorFile.h"
#include "ssmc/device.h"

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

ssmc_status loadWeights(const Device &device, std::span<const ssmc_tensor> tensors,
                        const char *path, void *weights) {
  if (!path || !weights)
    return {SSMC_INVALID_ARGUMENT, "the path or the weights struct is null"};
  std::vector<void *> loaded;
  const ssmc_status status = catching(SSMC_INVALID_FILE, [&] {
    const TensorFile file(path);
    for (const ssmc_tensor &tensor : tensors) {
      std::string staged(tensor.bytes, 0);
      file.read(tensor, staged.data());
      Status problem = device.allocate(tensor.bytes, &loaded.emplace_back());
      if (!problem)
        problem = device.upload(loaded.back(), staged.data(), tensor.bytes);
      if (problem)
        throw Failure(path, "cannot load tensor '" + std::string(tensor.name) + "': " + problem);
    }
  });
  for (size_t i = 0; i < loaded.size(); ++i) {
    if (status.code)
      device.release(loaded[i]);
    else
      static_cast<void **>(weights)[i] = loaded[i];
  }
  return status;
}

void freeWeights(const Device &device, std::span<const ssmc_tensor> tensors, void *weights) {
  if (!weights)
    return;
  for (void *&pointer : std::span(static_cast<void **>(weights), tensors.size())) {
    device.release(pointer);
    pointer = nullptr;
  }
}

} // namespace ssmc::runtime
