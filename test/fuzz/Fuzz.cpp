// A libFuzzer target for the importer, the passes behind it, and the reader of safetensors.

#include "frontend/import/Import.h"
#include "passes/Passes.h"
#include "runtime/core/Failure.h"
#include "runtime/files/BoundedJson.h"
#include "runtime/files/TensorFile.h"

#include "mlir/Pass/PassManager.h"

#include <nlohmann/json.hpp>

#include <random>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

/// MLIR's own libraries are not instrumented, and would never undo what its headers poison.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming)

namespace {

using nlohmann::json;

bool isGraph(std::string_view text) { return text.starts_with("{"); }

void compile(const std::string &path) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  const mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic &) {});
  mlir::ssm::importer::ImportedSizes examples;
  auto module = mlir::ssm::importer::importGraph(context, path, examples);
  mlir::PassManager manager(&context);
  mlir::ssm::addAllPasses(manager, {});
  if (module && succeeded(manager.run(*module)))
    mlir::ssm::emitProgram(*module, ssmc::Target::Cpu);
}

/// Random bytes seldom leave JSON, so most changes are to one value of a valid document.
class Mutator {
public:
  Mutator(json &document, unsigned seed) : random(seed) { collect(document, ""); }

  void mutate() {
    static const json odd =
        json::parse(R"([null, true, false, 0, 1, 2, 3, -1, -2, 7, 64, 0.5, 1e300,
      65536, 2147483648, 549755813888, 9223372036854775807, -9223372036854775808, "", [], [0], [1],
      [-1], [1, 1], [0, 1], {}, {"float": "nan"}, {"complex": [1, 2]}])");
    static const json dtypes = {"bool",    "uint8",   "int32",   "int64",
                                "float16", "float32", "float64", "complex64"};
    static const json ops = mlir::ssm::importer::importableOps();
    const auto [key, value] = pick(places);
    std::vector<const json *> alike;
    for (const auto &[otherKey, other] : places)
      if (otherKey == key)
        alike.push_back(other);
    const unsigned kind = random() % 4;
    if (kind < 2 && (key == "dtype" || key == "op"))
      *value = pick(key == "op" ? ops : dtypes);
    else if (kind == 0 && value->is_array() && !value->empty())
      random() % 2 ? value->push_back(json(pick(*value))) : value->erase(random() % value->size());
    else
      *value = json(kind == 3 ? *pick(alike) : pick(odd));
  }

private:
  template <class List>
  const typename List::value_type &pick(const List &list) {
    return list[random() % list.size()];
  }

  void collect(json &value, const std::string &key) {
    places.emplace_back(key, &value);
    if (value.is_structured())
      for (auto &item : value.items())
        if (item.key() != "source")
          collect(item.value(), value.is_array() ? key + "[]" : item.key());
  }

  std::minstd_rand random;
  std::vector<std::pair<std::string, json *>> places;
};

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  const std::string_view text(reinterpret_cast<char *>(data), size);
  json document;
  try {
    document = ssmc::parseBounded(seed % 16 ? text : "");
  } catch (const std::invalid_argument &) {
    return LLVMFuzzerMutate(data, size, most);
  }
  Mutator(document, seed).mutate();
  return document.dump().copy(reinterpret_cast<char *>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const int file = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (ftruncate(file, 0) || pwrite(file, data, size, 0) != ssize_t(size))
    abort();
  if (isGraph({reinterpret_cast<const char *>(data), size}))
    compile(path);
  else
    ssmc::runtime::catching(SSMC_INVALID_FILE,
                            [] { const ssmc::runtime::TensorFile tensors(path); });
  return 0;
}
