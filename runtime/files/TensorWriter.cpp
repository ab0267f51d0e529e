#include "runtime/files/TensorWriter.h"

#include "runtime/core/Failure.h"

#include <nlohmann/json.hpp>

#include <cstdio>
#include <filesystem>
#include <random>
#include <unistd.h>

namespace ssmc::runtime {

std::string safetensorsBytes(const NamedTensors &tensors, const std::string &note) {
  auto descriptions = nlohmann::json::object();
  if (!note.empty())
    descriptions["__metadata__"]["ssmc"] = note;
  std::string data;
  // The format allows no gaps, so only putting the widest first keeps every tensor aligned.
  for (size_t width : {8, 4, 2, 1})
    for (const auto &[name, tensor] : tensors) {
      if (tensor.dtype->bytes != width)
        continue;
      descriptions[name] = {{"dtype", tensor.dtype->fileName},
                            {"shape", tensor.shape},
                            {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
  std::string header = descriptions.dump();
  const uint64_t length = (header.size() + 7) / 8 * 8;
  header.resize(length, ' ');
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + header + data;
}

void saveTensors(const std::string &path, const NamedTensors &tensors) {
  namespace fs = std::filesystem;
  const std::string content = safetensorsBytes(tensors);
  const fs::path target = fs::weakly_canonical(path);
  if (fs::exists(target) && !fs::is_regular_file(target))
    throw Failure(path, "cannot write the file: this is a folder or a device");
  const fs::path temporary =
      target.parent_path() / (".ssmc-" + std::to_string(std::random_device()()));
  FILE *file = std::fopen(temporary.c_str(), "wbxe");
  bool written = file && std::fwrite(content.data(), 1, content.size(), file) == content.size() &&
                 !std::fflush(file) && !fsync(fileno(file));
  written = file && !std::fclose(file) && written;
  if (written && !std::rename(temporary.c_str(), target.c_str()))
    return;
  const std::string reason = std::generic_category().message(errno);
  if (file)
    unlink(temporary.c_str());
  throw Failure(path, "cannot write the file: " + reason);
}

} // namespace ssmc::runtime
