// Finds programs that between them serve every size within a graph's bounds.
#include "tools/driver/package/Variants.h"

#include "runtime/core/Failure.h"
#include "tools/driver/Compiler.h"
#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

/// The sizes of the first program, within the bounds that the library will take.
std::vector<Size> boundsOf(const Program &first, const std::string &path,
                           const CompileOptions &options) {
  std::vector<Size> sizes = first.sizes;
  for (Size &size : sizes) {
    if (!first.stream && options.sizes.contains(size.name))
      size.least = size.most = size.value;
    if (size.most == INT64_MAX)
      throw Failure(
          path, "a library needs a greatest value for the size '" + size.name + "'",
          llvm::formatv("export the graph with a max for it, or fix it with --sizes {0}={1}",
                        size.name, size.value));
  }
  return sizes;
}

/// Names the sizes in which the programs so far differ, with the number of values of each.
std::string narrowingAdvice(const std::vector<Variant> &variants) {
  std::vector<std::string> parts;
  for (auto [index, size] : llvm::enumerate(variants.front().program.sizes)) {
    std::set<int64_t> values;
    for (const Variant &variant : llvm::drop_begin(variants))
      values.insert(variant.program.sizes[index].value);
    if (values.size() > 1)
      parts.push_back(llvm::formatv("'{0}' (now {1})", size.name, boundsText(size)));
  }
  return "export the graph with narrower bounds on " + llvm::join(parts, " or ") +
         ", or give a size one value with --sizes";
}

double countOf(const Regions &regions) {
  return llvm::sum_of(llvm::map_range(regions, [](const Region &each) { return each.count(); }));
}

void requireRoom(const std::vector<Variant> &variants, const Regions &rest,
                 const std::string &path) {
  // If several programs in a row fix a size, the rest would too, so there is no need to try them.
  constexpr size_t run = 4;
  const auto last = llvm::ArrayRef(variants).take_back(run);
  const bool fixed = last.size() == run && llvm::all_of(last, [](const Variant &each) {
                       return !each.program.fixedBy.empty();
                     });
  double mostServed = 0;
  for (const Variant &variant : variants)
    mostServed = std::max(mostServed, countOf(variant.regions));
  if (double(variants.size()) + (fixed ? countOf(rest) / mostServed : 1) <= mostVariants)
    return;
  std::string problem =
      llvm::formatv("a library would need more than {0} programs for these bounds", mostVariants);
  const Program &latest = variants.back().program;
  problem +=
      fixed ? ", because " + latest.fixedBy
            : "; the last holds only where " + llvm::join(conditionsBeyondBounds(latest), " and ");
  throw Failure(path, problem, narrowingAdvice(variants));
}

/// Compiles at the greatest sizes of the largest region, where the most time is at stake.
Program compileWithin(const Regions &rest, std::vector<Size> sizes, const std::string &path,
                      CompileOptions options) {
  const Region &largest = *std::ranges::max_element(rest, {}, &Region::count);
  for (auto [size, value] : llvm::zip_equal(sizes, largest.most()))
    (options.stream > 0 ? options.hops : options.sizes[size.name]) = size.value = value;
  try {
    return compileGraph(path, options);
  } catch (const Failure &failure) {
    throw Failure(llvm::formatv(
        "{0}\nnote: a library must serve all sizes within the bounds, and "
        "these are among them: {1}; narrow the bounds, or declare a multiple, as in 4 * Dim(...)",
        failure.what(), sizesText(sizes)));
  }
}

/// Makes plain numbers of those that have one value wherever the variant runs.
void foldConstants(Variant &variant, const std::string &path) {
  Program &program = variant.program;
  const std::vector<Interval> intervals =
      intervalsOver(variant.regions, program.formulas, program.sizes, path);
  forEachNumber(program, [&](auto &number) {
    if (number.formula >= 0 && intervals[number.formula].isPoint())
      number.formula = -1;
  });
}

} // namespace

std::vector<Variant> compileVariants(const std::string &path, const CompileOptions &options) {
  Program program = compileGraph(path, options);
  if (!program.stream && options.sizes.size() == program.sizes.size())
    fixSizes(program);
  if (program.sizes.empty())
    return {{std::move(program)}};

  const std::vector<Size> sizes = boundsOf(program, path, options);
  std::vector<Variant> variants;
  Divider divider(path);
  for (Regions rest{Region(sizes)};; program = compileWithin(rest, sizes, path, options)) {
    for (auto [own, bounded] : llvm::zip_equal(program.sizes, sizes))
      own = {own.name, bounded.least, bounded.most, own.value};
    Regions served = divider.take(rest, program.formulas, program.conditions, program.sizes);
    if (served.empty())
      throw Failure(path, "internal error: the program for " + sizesText(program.sizes) +
                              " does not serve those sizes");
    foldConstants(variants.emplace_back(Variant{std::move(program), std::move(served)}), path);
    if (rest.empty())
      return variants;
    requireRoom(variants, rest, path);
  }
}

} // namespace ssmc
