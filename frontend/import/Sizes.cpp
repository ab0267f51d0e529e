#include "frontend/import/Sizes.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::ssm::importer {
namespace {

constexpr int64_t largestSize = int64_t(1) << 40;

bool conditionsHold(const Json &graph) {
  return !graph.has("conditions") ||
         llvm::all_of(graph["conditions"].items(), std::mem_fn(&Json::holds));
}

} // namespace

std::vector<ssmc::Size> declaredSizes(const Json &graph,
                                      const std::map<std::string, int64_t> &given) {
  std::vector<ssmc::Size> sizes;
  for (StringRef name : graph.has("sizes") ? graph["sizes"].keys() : std::vector<StringRef>()) {
    Json size = graph["sizes"][name];
    if (name.empty() || llvm::isDigit(name[0]) ||
        !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
      size.fail("the name of a size must be a C identifier");
    int64_t least = size["min"].integer(), example = size["example"].integer();
    int64_t most = size.has("max") ? size["max"].integer() : INT64_MAX;
    if (least < 0 || example < least || example > std::min(most, largestSize))
      size.fail("needs 0 <= min <= example <= max, and an example of at most 2^40");
    auto asked = given.find(name.str());
    int64_t value = asked == given.end() ? example : asked->second;
    if (value < least || value > std::min(most, largestSize))
      throw Malformed{"", llvm::formatv("the size '{0}' is {1}, but the graph takes {2} to {3}",
                                        name, value, least, std::min(most, largestSize))};
    sizes.push_back({name.str(), least, most, value});
  }
  for (const std::string &name : llvm::make_first_range(given))
    if (llvm::none_of(sizes, [&](const ssmc::Size &size) { return size.name == name; }))
      throw Malformed{"", "the graph has no symbolic size '" + name + "'"};
  return sizes;
}

SizeValues bindSizes(ArrayRef<ssmc::Size> sizes, SymbolicSizes *symbols) {
  SizeValues values;
  for (auto [number, size] : llvm::enumerate(sizes)) {
    Extent extent = symbols ? symbols->size(int64_t(number), size.value) : Extent(size.value);
    values[size.name] = std::clamp<Extent>(extent, size.least, std::min(size.most, largestSize));
  }
  return values;
}

Json graphFor(const Json &file, ArrayRef<ssmc::Size> sizes) {
  SizeValues values;
  SmallVector<std::string> texts;
  for (const ssmc::Size &size : sizes) {
    values[size.name] = size.value;
    texts.push_back(size.name + " = " + std::to_string(size.value));
  }
  std::vector<Json> graphs{file};
  if (file.has("alternatives"))
    llvm::append_range(graphs, file["alternatives"].items());
  for (const Json &graph : graphs)
    if (conditionsHold(graph.with(values)))
      return graph;
  throw Malformed{"", "the graph does not hold for " + llvm::join(texts, ", ") +
                          "; export the model with a range that has these sizes"};
}

void assumeConditions(const Json &graph) {
  // Every comparison that this makes becomes a condition.
  if (!conditionsHold(graph))
    graph["conditions"].fail("do not hold at these sizes");
}

} // namespace mlir::ssm::importer
