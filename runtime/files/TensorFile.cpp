#include "runtime/files/TensorFile.h"

#include "runtime/core/Failure.h"
#include "runtime/files/BoundedJson.h"
#include "runtime/files/FileCalls.h"
#include "runtime/files/ReadFile.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <random>
#include <utility>

namespace ssmc::runtime {
namespace {

using nlohmann::json;

/// What is wrong with one tensor's description.
using Flaw = std::invalid_argument;

constexpr size_t highestRank = 64;

/// A tensor whose bytes are still in the file.
struct Stored {
  int64_t begin, end;
  std::string name;
  Tensor tensor;
};

std::vector<int64_t> naturalNumbers(const json &description, const std::string &key) {
  const auto list = description.find(key);
  const auto natural = [](const json &n) {
    return n.is_number_unsigned() && n.get<int64_t>() >= 0;
  };
  if (list == description.end() || !list->is_array() || !std::ranges::all_of(*list, natural))
    throw Flaw("needs \"" + key + "\", a list of whole numbers");
  return list->get<std::vector<int64_t>>();
}

Stored parseTensor(const std::string &name, const json &description, uint64_t dataBytes) {
  Tensor tensor{nullptr, naturalNumbers(description, "shape"), {}};
  if (tensor.shape.size() > highestRank)
    throw Flaw("has more than " + std::to_string(highestRank) + " dimensions");
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string())
    throw Flaw("needs \"dtype\", a string");
  const bool complex = *dtype == "C64";
  if (complex)
    tensor.shape.push_back(2);
  tensor.dtype = findDtype(complex ? "F32" : dtype->get<std::string>(), &Dtype::fileName);
  if (!tensor.dtype)
    throw Flaw("has the unsupported dtype " + dtype->dump());

  const std::vector<int64_t> offsets = naturalNumbers(description, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    throw Flaw("needs \"data_offsets\" that give its first byte and its end");
  if (static_cast<uint64_t>(offsets[1]) > dataBytes)
    throw Flaw("ends past the end of the file, which may be truncated");
  int64_t bytes = tensor.dtype->bytes;
  for (int64_t extent : tensor.shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      throw Flaw("has a shape that overflows");
  if (bytes != offsets[1] - offsets[0])
    throw Flaw("is " + typeText(tensor.dtype->name, tensor.shape) + ", but has " +
               std::to_string(offsets[1] - offsets[0]) + " bytes");
  return {offsets[0], offsets[1], name, std::move(tensor)};
}

json parseHeader(const std::string &path, const std::string &text) {
  try {
    if (json header = parseBounded(text); header.is_object())
      return header;
  } catch (const Flaw &flaw) {
    throw Failure(path, std::string("in the safetensors header: ") + flaw.what());
  }
  throw Failure(path, "the safetensors header is not a JSON object");
}

} // namespace

TensorFile::TensorFile(std::string path) : filePath(std::move(path)) {
  InputFile file(filePath);
  const uint64_t size = file.size();
  uint64_t headerBytes = 0;
  file.read(sizeof headerBytes).copy(reinterpret_cast<char *>(&headerBytes), sizeof headerBytes);
  if (size < sizeof headerBytes || headerBytes > size - sizeof headerBytes)
    throw Failure(filePath, "not a safetensors file, or a truncated one");

  const json header = parseHeader(filePath, file.read(std::min(headerBytes, mostJsonBytes + 1)));
  const auto flawed = [&](const std::string &name, const char *flaw) {
    return Failure(filePath, "tensor '" + name + "' " + flaw);
  };
  std::vector<Stored> all;
  for (const auto &[name, description] : header.get_ref<const json::object_t &>())
    try {
      if (name != "__metadata__")
        all.push_back(parseTensor(name, description, size - sizeof headerBytes - headerBytes));
    } catch (const Flaw &flaw) {
      throw flawed(name, flaw.what());
    }

  std::ranges::sort(all, {}, [](const Stored &s) { return std::pair(s.begin, s.end); });
  for (int64_t reached = 0; const Stored &stored : all)
    if (const int64_t gap = stored.begin - std::exchange(reached, stored.end))
      throw flawed(stored.name, gap < 0 ? "overlaps another tensor" : "follows unclaimed bytes");
  for (auto &[begin, end, name, tensor] : all) {
    tensor.bytes = file.read(end - begin);
    if (std::ssize(tensor.bytes) != end - begin)
      throw flawed(name, "was cut short while it was read");
    if (tensor.dtype->kind == Dtype::Kind::Bool &&
        std::ranges::any_of(tensor.bytes, [](unsigned char byte) { return byte > 1; }))
      throw flawed(name, "is bool, but holds a byte that is neither 0 nor 1");
    contents[name] = std::move(tensor);
  }
}

const Tensor &TensorFile::find(const ssmc_tensor &layout) const {
  const std::string name = layout.name;
  const std::string expected = typeText(layout.dtype, {layout.shape, layout.rank});
  const auto found = contents.find(name);
  if (found == contents.end())
    throw Failure(filePath, "tensor '" + name + "' is missing; the graph needs " + expected);
  const std::string actual = typeText(found->second.dtype->name, found->second.shape);
  if (actual != expected)
    throw Failure(filePath,
                  "tensor '" + name + "' is " + actual + ", but the graph needs " + expected,
                  "a graph's dtypes and shapes are fixed, but for its dynamic sizes; export the "
                  "model again for others");
  return found->second;
}

const Tensor &TensorFile::get(const ssmc_tensor &layout) const {
  laidOut(layout);
  return find(layout);
}

std::string TensorFile::laidOut(const ssmc_tensor &layout) const {
  std::string bytes(layout.bytes, 0);
  read(layout, bytes.data());
  return bytes;
}

void TensorFile::read(const ssmc_tensor &layout, char *out) const {
  if (!layOut(find(layout), layout, out))
    throw Failure(filePath,
                  "tensor '" + std::string(layout.name) + "' was recorded with strides " +
                      listText({layout.strides, layout.rank}) +
                      ", under which elements share memory, but here they differ",
                  "export the model again with a contiguous tensor");
}

std::string safetensorsBytes(const NamedTensors &tensors, const std::string &note) {
  auto descriptions = json::object();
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
  const fs::path target = fs::weakly_canonical(nativePath(path));
  if (fs::exists(target) && !fs::is_regular_file(target))
    throw Failure(path, "cannot write the file: this is a folder or a device");
  const fs::path temporary =
      target.parent_path() / (".ssmc-" + std::to_string(std::random_device()()));
  FILE *file = createToWrite(temporary);
  bool written = file && std::fwrite(content.data(), 1, content.size(), file) == content.size() &&
                 flushToDisk(file);
  written = file && !std::fclose(file) && written;
  std::error_code error(errno, std::generic_category());
  if (written)
    fs::rename(temporary, target, error);
  if (written && !error)
    return;
  const std::string reason = error.message();
  if (file)
    fs::remove(temporary, error);
  throw Failure(path, "cannot write the file: " + reason);
}

} // namespace ssmc::runtime
