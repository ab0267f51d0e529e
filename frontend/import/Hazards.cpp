#include "frontend/import/Hazards.h"

#include "frontend/import/Json.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::ssm::importer {
namespace {

std::string placeOf(const Json &source) {
  if (source.isNull())
    return "an unknown line";
  return llvm::formatv("{0}:{1}: {2}", source["file"].text(), source["line"].integer(),
                       source.has("text") ? source["text"].text() : "");
}

} // namespace

std::vector<ssmc::Hazard> readHazards(StringRef path) {
  std::vector<ssmc::Hazard> hazards;
  try {
    withJson(path, [&](const Json &graph) {
      if (graph.has("hazards"))
        hazards = hazardsOf(graph["hazards"]);
    });
  } catch (const Malformed &) {
    return {}; // The importer words what is wrong.
  }
  return hazards;
}

std::vector<ssmc::Hazard> hazardsOf(const Json &list) {
  std::vector<ssmc::Hazard> hazards;
  for (const Json &hazard : list.items())
    hazards.push_back({placeOf(hazard["write"]), placeOf(hazard["saved"]),
                       hazard.has("tensor") ? hazard["tensor"].text().str() : "",
                       hazard["eager_raises"].flag(), hazard["next_call"].flag()});
  return hazards;
}

} // namespace mlir::ssm::importer
