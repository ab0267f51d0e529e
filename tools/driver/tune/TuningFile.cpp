#include "tools/driver/tune/TuningFile.h"

#include "runtime/files/BoundedJson.h"
#include "tools/driver/support/Outputs.h"

#include <nlohmann/json.hpp>

namespace ssmc {
namespace {

using nlohmann::json;

constexpr const char *formatName = "ssmc-tuning";

std::string nameOf(Target target) { return target == Target::Cuda ? "cuda" : "cpu"; }

} // namespace

std::string tuningText(const Tuning &tuning, Target target) {
  json classes = json::object();
  for (const auto &[name, trials] : tuning)
    classes[name] = {{"faults", trials.faults}, {"seconds", trials.seconds}};
  const json file = {{"format", formatName},
                     {"version", 1},
                     {"target", nameOf(target)},
                     {"classes", classes},
                     {"_seal", blankSeal()}};
  return file.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

Tuning parseTuning(const std::string &text, const std::string &place, Target target) {
  const std::string advice = "write it with `ssmc tune model.json -o FILE` on the device";
  Tuning tuning;
  std::string measuredOn;
  try {
    const json file = parseBounded(text);
    if (file.at("format") != formatName || file.at("version") != 1)
      throw std::invalid_argument("it has another format or version");
    file.at("target").get_to(measuredOn);
    for (const auto &[name, trials] : file.at("classes").get<json::object_t>()) {
      trials.at("faults").get_to(tuning[name].faults);
      trials.at("seconds").get_to(tuning[name].seconds);
      if (std::ranges::any_of(tuning[name].seconds, [](auto &each) { return each.second < 0; }))
        throw std::invalid_argument("it has a negative time");
    }
  } catch (const std::exception &error) {
    throw Failure(place, std::string("this is not a tuning: ") + error.what(), advice);
  }
  if (measuredOn != nameOf(target))
    throw Failure(place, "this tuning is not for `--target " + nameOf(target) + "`", advice);
  return tuning;
}

} // namespace ssmc
