// Checked access to a JSON document. Every failure names the path at which it happened.
#pragma once

#include "dialect/core/Types.h"

#include "llvm/ADT/StringMap.h"

#include <nlohmann/json_fwd.hpp>

namespace mlir::ssm::importer {

/// The file is not a valid graph.
struct Malformed {
  std::string path, problem;
};

/// What each of a graph's symbolic sizes stands for.
using SizeValues = llvm::StringMap<Extent>;

class Json {
public:
  Json(const nlohmann::json &value, std::string path, const SizeValues *sizes = nullptr)
      : value(&value), path(std::move(path)), sizes(sizes) {}

  /// The same value, in which formulas can use these sizes.
  Json with(const SizeValues &values) const { return {*value, path, &values}; }

  [[noreturn]] void fail(const Twine &problem) const;

  /// Whether this is an object whose `key` is present and not null.
  bool has(StringRef key) const;
  Json operator[](StringRef key) const;
  std::vector<Json> items() const;
  std::vector<StringRef> keys() const;

  bool isNull() const;
  bool isList() const;
  bool isBool() const;
  bool isText() const;
  bool isInteger() const;
  bool isFormula() const { return has("formula"); }

  StringRef text() const;
  bool flag() const;
  /// The member `key`, or the default if it is absent or null.
  StringRef textOr(StringRef key) const { return has(key) ? (*this)[key].text() : ""; }
  bool flagOr(StringRef key, bool absent = false) const {
    return has(key) ? (*this)[key].flag() : absent;
  }
  int64_t integer() const;
  SmallVector<int64_t> integers() const;
  /// A bool, a number, or the format's spelling of a complex or non-finite one.
  Scalar number() const;

  // A formula stays symbolic in these, whereas those above fix its value.

  Extent extent() const;
  Shape extents() const;
  Real real() const;
  /// Whether this value, which is itself a formula, is true.
  bool holds() const;

private:
  void expect(bool holds, StringRef what) const;
  const SizeValues &sizeValues() const;

  const nlohmann::json *value;
  std::string path;
  const SizeValues *sizes;
};

/// Parses a file, and calls `use` with the whole document.
void withJson(StringRef path, function_ref<void(const Json &)> use);

} // namespace mlir::ssm::importer
