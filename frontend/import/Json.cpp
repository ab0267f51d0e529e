#include "frontend/import/Json.h"

#include "frontend/import/Formula.h"
#include "runtime/core/Failure.h"
#include "runtime/files/BoundedJson.h"
#include "runtime/files/ReadFile.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace mlir::ssm::importer {

void Json::fail(const Twine &problem) const { throw Malformed{path, problem.str()}; }

void Json::expect(bool holds, StringRef what) const {
  if (!holds)
    fail("expected " + what + ", but found " + value->type_name());
}

bool Json::has(StringRef key) const {
  auto found = value->find(std::string_view(key));
  return found != value->end() && !found->is_null();
}

Json Json::operator[](StringRef key) const {
  expect(value->is_object(), "an object");
  auto found = value->find(std::string_view(key));
  if (found == value->end())
    fail("\"" + key + "\" is missing");
  return {*found, path + "." + key.str(), sizes};
}

std::vector<Json> Json::items() const {
  expect(isList(), "a list");
  std::vector<Json> all;
  for (const nlohmann::json &item : *value)
    all.emplace_back(item, path + "[" + std::to_string(all.size()) + "]", sizes);
  return all;
}

std::vector<StringRef> Json::keys() const {
  expect(value->is_object(), "an object");
  std::vector<StringRef> all;
  for (auto entry = value->begin(); entry != value->end(); ++entry)
    all.emplace_back(entry.key());
  return all;
}

bool Json::isNull() const { return value->is_null(); }
bool Json::isList() const { return value->is_array(); }
bool Json::isBool() const { return value->is_boolean(); }
bool Json::isText() const { return value->is_string(); }

bool Json::isInteger() const {
  return isFormula()
             ? std::holds_alternative<Extent>(evaluateFormula((*this)["formula"], sizeValues()))
             : value->is_number_integer();
}

StringRef Json::text() const {
  expect(isText(), "a string");
  return value->get_ref<const std::string &>();
}

bool Json::flag() const {
  expect(isBool(), "true or false");
  return value->get<bool>();
}

int64_t Json::integer() const {
  if (isFormula())
    return extent();
  // JSON has one kind of number, so other writers may give 1 as 1.0, and the largest int64 as the
  // double beside it.
  if (value->is_number_float())
    if (auto real = value->get<double>(); real == std::trunc(real) && std::abs(real) <= 0x1p63)
      return real == 0x1p63 ? INT64_MAX : int64_t(real);
  if (!isInteger() || (value->is_number_unsigned() && value->get<uint64_t>() > INT64_MAX))
    fail("expected an integer that fits in 64 bits");
  return value->get<int64_t>();
}

SmallVector<int64_t> Json::integers() const {
  return llvm::map_to_vector(items(), [](const Json &item) { return item.integer(); });
}

Scalar Json::number() const {
  if (isFormula())
    return isInteger() ? double(integer()) : real().fixed();
  if (isBool())
    return flag();
  if (value->is_number())
    return value->get<double>();
  if (has("complex")) {
    std::vector<Json> parts = (*this)["complex"].items();
    if (parts.size() == 2 && !parts[0].has("complex") && !parts[1].has("complex"))
      return {parts[0].number().real(), parts[1].number().real()};
  }
  if (double special = 0; has("float") && !(*this)["float"].text().getAsDouble(special))
    return std::isnan(special) ? NAN : special; // Another NaN could pass for a symbolic real.
  fail("expected a number");
}

const SizeValues &Json::sizeValues() const {
  if (!sizes)
    fail("a formula cannot stand here");
  return *sizes;
}

Extent Json::extent() const {
  if (!isFormula()) {
    Extent number = integer();
    if (number.isSymbolic())
      fail("is too large for a size or a position");
    return number;
  }
  Quantity result = evaluateFormula((*this)["formula"], sizeValues());
  if (!std::holds_alternative<Extent>(result))
    fail("expected an integer, but the formula gives a float");
  return std::get<Extent>(result);
}

Shape Json::extents() const { return llvm::map_to_vector(items(), std::mem_fn(&Json::extent)); }

Real Json::real() const {
  return isFormula() ? toReal(evaluateFormula((*this)["formula"], sizeValues())) : number().real();
}

bool Json::holds() const {
  Quantity result = evaluateFormula(*this, sizeValues());
  if (!std::holds_alternative<Extent>(result))
    fail("expected a condition, but the formula gives a float");
  return std::get<Extent>(result) != 0;
}

void withJson(StringRef path, function_ref<void(const Json &)> use) {
  nlohmann::json document;
  try {
    document = ssmc::parseBounded(ssmc::readFile(path.str(), ssmc::mostJsonBytes + 1));
  } catch (const ssmc::Failure &unreadable) {
    throw Malformed{"", StringRef(unreadable.what()).rsplit(": error: ").second.str()};
  } catch (const std::invalid_argument &error) {
    throw Malformed{"", error.what()};
  }
  use(Json(document, "$"));
}

} // namespace mlir::ssm::importer
