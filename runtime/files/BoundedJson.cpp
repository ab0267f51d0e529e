#include "runtime/files/BoundedJson.h"

#include <nlohmann/json.hpp>

namespace ssmc {
namespace {

using nlohmann::json;

constexpr size_t deepest = 128, mostValues = size_t(1) << 23;

/// The library's own builder has no limits, and its callback takes quadratic time.
class Builder final : public nlohmann::json_sax<json> {
public:
  explicit Builder(json &document) : document(document) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t &) override { return add(value); }
  bool string(string_t &value) override { return add(std::move(value)); }
  bool binary(binary_t &) override { return false; }
  bool start_object(size_t) override { return enter(json::object()); }
  bool start_array(size_t) override { return enter(json::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t &name) override {
    const auto [entry, isNew] = open.back().value->get_ref<json::object_t &>().try_emplace(name);
    open.back().member = &*entry;
    if (!isNew)
      fail("this key is given twice");
    return true;
  }

  bool parse_error(size_t, const std::string &, const json::exception &error) override {
    const std::string text = error.what();
    throw std::invalid_argument("not valid JSON: " + text.substr(text.find("] ") + 2, 400));
  }

private:
  struct Level {
    json *value;
    json::object_t::value_type *member = nullptr;
  };

  json *add(json value) {
    json *place = open.empty()         ? &document
                  : open.back().member ? &open.back().member->second
                                       : &open.back().value->emplace_back();
    *place = std::move(value);
    if (++values > mostValues)
      fail("the file has more than 2^23 values");
    return place;
  }

  bool enter(json container) {
    json *place = add(std::move(container));
    if (open.size() == deepest)
      fail("this is nested more than " + std::to_string(deepest) + " deep");
    open.push_back({place});
    return true;
  }

  bool leave() {
    open.pop_back();
    return true;
  }

  [[noreturn]] void fail(const std::string &problem) const {
    std::string path = "$";
    for (const auto &[value, member] : open)
      path += member ? "." + member->first.substr(0, 200)
                     : "[" + std::to_string(value->size() - 1) + "]";
    throw std::invalid_argument("at " + path + ": " + problem);
  }

  json &document;
  std::vector<Level> open;
  size_t values = 0;
};

} // namespace

json parseBounded(std::string_view text) {
  if (text.size() > mostJsonBytes)
    throw std::invalid_argument("the JSON is longer than 256 MiB");
  json document;
  Builder builder(document);
  json::sax_parse(text, &builder);
  return document;
}

} // namespace ssmc
