// Describes launches in Graphviz's language.
#include "tools/driver/report/Report.h"
#include "tools/driver/support/Arguments.h"
#include "tools/driver/support/Outputs.h"
#include "tools/driver/support/Programs.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

/// An HTML label, in which Graphviz expands none of its own escapes.
std::string dotLabel(const std::vector<std::string> &lines) {
  std::string label;
  llvm::raw_string_ostream out(label);
  llvm::ListSeparator separator("<br/>");
  for (const std::string &line : lines) {
    out << separator;
    llvm::printHTMLEscaped(plainText(line), out);
  }
  return "label=<" + label + ">";
}

std::string launchNode(const LaunchRecord &launch, size_t index) {
  constexpr size_t opsInLine = 4;
  std::vector<std::string> lines{llvm::formatv("{0}. {1}: {2}, {3}", index + 1, moduleText(launch),
                                               launch.algorithm, bytesText(launch.bytesMoved))};
  for (size_t first = 0; first < launch.fused.size(); first += opsInLine)
    lines.push_back(
        llvm::join(llvm::ArrayRef(launch.fused).drop_front(first).take_front(opsInLine), ", "));
  if (!launch.sources.empty())
    lines.push_back(filename(launch.sources.front()).str());
  return dotLabel(lines) + (launch.conditional ? R"(, style="filled,dashed")" : "");
}

/// A box for each launch, and an arrow from each to those that read what it wrote.
class Panel {
public:
  Panel(std::string name, const std::string &title, const Program &program)
      : name(std::move(name)) {
    text = llvm::formatv("subgraph cluster_{0} {{\n{1}\n", this->name, dotLabel({title}));
    add("forward", program.forward, "#dbe9f6");
    if (program.backward)
      add("backward", *program.backward, "#fde6c8");
    text += "}\n";
  }

  std::string text;

private:
  void add(const std::string &direction, const Entry &entry, const char *colour) {
    const std::string prefix = name + "_" + direction;
    text += llvm::formatv(
        "subgraph cluster_{0} {{\n{1}\n", prefix,
        dotLabel({direction + ": " + countText(entry.launches.size(), "launch", "launches")}));
    std::set<std::string> arrows, saved;
    std::set<int64_t> arguments;
    for (auto [index, launch] : llvm::enumerate(entry.launches)) {
      const std::string node = prefix + std::to_string(index + 1);
      text +=
          llvm::formatv("{0} [{1}, fillcolor=\"{2}\"]\n", node, launchNode(launch, index), colour);
      for (const Address &address : launch.buffers) {
        std::string from = node, to = node;
        if (address.space == Address::Space::Argument) {
          arguments.insert(address.argument);
          (address.written ? to : from) =
              llvm::formatv("{0}_argument{1}", prefix, address.argument);
          arrows.insert(llvm::join_items(" -> ", from, to));
          continue;
        }
        std::set<std::string> &known = writers[{address.space, address.value}];
        if (address.written)
          known.insert(node);
        for (const std::string &writer : known)
          if (!address.written && writer != node)
            (writer.starts_with(prefix) ? arrows : saved)
                .insert(llvm::join_items(" -> ", writer, node));
      }
    }
    for (int64_t index : arguments)
      text += llvm::formatv("{0}_argument{1} [{2}, shape=plain, style=solid]\n", prefix, index,
                            dotLabel({labelOf(entry.arguments[index])}));
    text += llvm::join(arrows, "\n") + "\n}\n";
    for (const std::string &arrow : saved)
      text += arrow + " [style=dotted]\n";
  }

  std::string name;
  std::map<std::pair<Address::Space, int64_t>, std::set<std::string>> writers;
};

} // namespace

void drawFusion(const Program &before, const Program &after, const std::string &path) {
  const std::string text = "digraph fusion {\ngraph [fontname=sans, newrank=true]\n"
                           "node [fontname=sans, fontsize=10, shape=box, style=filled]\n" +
                           Panel("before", "Before fusion", before).text +
                           Panel("after", "After fusion", after).text + "}\n";
  const llvm::StringRef format = llvm::sys::path::extension(path).ltrim('.');
  if (format == "dot" || format == "gv")
    return writeOutput(path, OutputKind::Drawing, text + "// " + blankSeal() + "\n");
  if (!llvm::is_contained({"svg", "png", "pdf"}, format))
    throw Failure(path, "cannot tell the picture's format",
                  "end its name in .svg, .png, .pdf or .dot");
  const std::string dot =
      findTools("SSMC_DOT", {"dot"}, "Graphviz's dot",
                "install it (`apt install graphviz`), or draw to a file that ends in .dot")[0];
  const std::string folder = temporaryFolder();
  const TemporaryFile source(folder, ".dot"), picture(folder, "." + format.str());
  writeFile(source.path(), text);
  runTool(dot, {"-T" + format.str(), "-o" + picture.path(), source.path()});
  // Readers of PNG and PDF ignore what follows the end of the picture.
  writeOutput(path, OutputKind::Drawing,
              readFile(picture.path()) + "<!-- " + blankSeal() + " -->\n");
}

} // namespace ssmc
