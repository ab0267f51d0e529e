#include "tools/driver/TensorWriter.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace ssmc {

std::string safetensorsBytes(const runtime::NamedTensors &tensors) {
  llvm::json::Object descriptions;
  std::string data;
  // The format allows no gaps, so only putting the widest first keeps every tensor aligned.
  for (size_t width : {8, 4, 2, 1})
    for (const auto &[name, tensor] : tensors) {
      if (tensor.dtype->bytes != width)
        continue;
      descriptions[name] = llvm::json::Object{
          {"dtype", tensor.dtype->fileName},
          {"shape", tensor.shape},
          {"data_offsets", llvm::json::Array{data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
  std::string header = llvm::formatv("{0}", llvm::json::Value(std::move(descriptions)));
  header.resize(llvm::alignTo(header.size(), 8), ' ');
  std::string length(8, 0);
  llvm::support::endian::write64le(length.data(), header.size());
  return length + header + data;
}

} // namespace ssmc
