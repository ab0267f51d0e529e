// Checked access to a JSON document. Every failure names the path at which it happened.
#pragma once

#include "dialect/core/Types.h"

#include <nlohmann/json_fwd.hpp>

namespace mlir::ssm::importer {

/// The file is not a valid graph.
struct Malformed {
  std::string path, problem;
};

class Json {
public:
  Json(const nlohmann::json &value, std::string path) : value(&value), path(std::move(path)) {}

  [[noreturn]] void fail(const Twine &problem) const;

  /// Whether this is an object whose `key` is present and not null.
  bool has(StringRef key) const;
  Json operator[](StringRef key) const;
  std::vector<Json> items() const;
  std::vector<StringRef> keys() const;

  bool isNull() const;
  bool isList() const;
  bool isBool() const;
  bool isInteger() const;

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

private:
  void expect(bool holds, StringRef what) const;

  const nlohmann::json *value;
  std::string path;
};

/// Parses a file, and calls `use` with the whole document.
void withJson(StringRef path, function_ref<void(const Json &)> use);

} // namespace mlir::ssm::importer
