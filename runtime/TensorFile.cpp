#include "runtime/TensorFile.h"

#include "runtime/Failure.h"
#include "runtime/ReadFile.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

namespace ssmc::runtime {
namespace {

using nlohmann::json;

/// What is wrong with one tensor's description.
using Flaw = std::invalid_argument;

std::vector<int64_t> naturalNumbers(const json &description, const std::string &key) {
  const auto list = description.find(key);
  const auto natural = [](const json &n) {
    return n.is_number_unsigned() && n.get<int64_t>() >= 0;
  };
  if (list == description.end() || !list->is_array() || !std::ranges::all_of(*list, natural))
    throw Flaw("needs \"" + key + "\", a list of whole numbers");
  return list->get<std::vector<int64_t>>();
}

Tensor parseTensor(const json &description, std::string_view data) {
  Tensor tensor{nullptr, naturalNumbers(description, "shape"), {}};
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
  if (static_cast<size_t>(offsets[1]) > data.size())
    throw Flaw("ends past the end of the file, which may be truncated");
  int64_t bytes = tensor.dtype->bytes;
  for (int64_t extent : tensor.shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      throw Flaw("has a shape that overflows");
  if (bytes != offsets[1] - offsets[0])
    throw Flaw("is " + typeText(tensor.dtype->name, tensor.shape) + ", but has " +
               std::to_string(offsets[1] - offsets[0]) + " bytes");

  tensor.bytes = data.substr(offsets[0], bytes);
  if (tensor.dtype->kind == Dtype::Kind::Bool &&
      std::ranges::any_of(tensor.bytes, [](unsigned char byte) { return byte > 1; }))
    throw Flaw("is bool, but holds a byte that is neither 0 nor 1");
  return tensor;
}

} // namespace

TensorFile::TensorFile(std::string path) : filePath(std::move(path)) {
  const std::string content = readFile(filePath);
  uint64_t headerBytes = 0;
  std::memcpy(&headerBytes, content.data(), std::min(sizeof headerBytes, content.size()));
  if (content.size() < sizeof headerBytes || headerBytes > content.size() - sizeof headerBytes)
    throw Failure(filePath, "not a safetensors file, or a truncated one");

  const std::string_view rest = std::string_view(content).substr(sizeof headerBytes);
  const json header = json::parse(rest.substr(0, headerBytes), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    throw Failure(filePath, "the safetensors header is not a JSON object");

  const std::string_view data = rest.substr(headerBytes);
  size_t unclaimed = data.size();
  for (const auto &[name, description] : header.get_ref<const json::object_t &>()) {
    if (name == "__metadata__")
      continue;
    try {
      const size_t bytes = (contents[name] = parseTensor(description, data)).bytes.size();
      if (bytes > unclaimed)
        throw Flaw("overlaps another tensor");
      unclaimed -= bytes;
    } catch (const Flaw &flaw) {
      throw Failure(filePath, "tensor '" + name + "' " + flaw.what());
    }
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
                  "a graph's shapes and dtypes are fixed; export the model again for others");
  return found->second;
}

const Tensor &TensorFile::get(const ssmc_tensor &layout) const {
  std::string trial(layout.bytes, 0);
  read(layout, trial.data());
  return find(layout);
}

void TensorFile::read(const ssmc_tensor &layout, char *out) const {
  if (!layOut(find(layout), layout, out))
    throw Failure(filePath,
                  "tensor '" + std::string(layout.name) + "' was recorded with strides " +
                      listText({layout.strides, layout.rank}) +
                      ", under which elements share memory, but here they differ",
                  "export the model again with a contiguous tensor");
}

} // namespace ssmc::runtime
