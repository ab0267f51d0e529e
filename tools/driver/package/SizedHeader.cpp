#include "tools/driver/package/SizedHeader.h"

#include "tools/driver/support/Text.h"

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *structTemplate = R"(
/// The sizes of one call. Point `ssmc_call.sizes` at this, and set the call's `tape_bytes` and
/// `scratch_bytes`. Each graph reads only the members that it has bounds for.
///
/// Where these are not given, or are null, a function takes the sizes of the graph's example. Below,
/// "?" stands for a number that has no one formula: ask the function that ends in _describe_for.
typedef struct {0}_sizes {{
{1}} {0}_sizes;
{2})";

constexpr const char *boundsTemplate = R"(#define {0}_MIN_{1} INT64_C({2})
#define {0}_MAX_{1} INT64_C({3})
#define {0}_EXAMPLE_{1} INT64_C({4})
)";

constexpr const char *sizedDeclarations = R"(
/// Describes a member at these sizes. One that has no bytes is not used at them, and may be null.
SSMC_API ssmc_status {1}_describe_for(const {0}_sizes *sizes, size_t index,
    ssmc_sized_tensor *out);

/// Gives enough for a member at all sizes within the bounds, of which the greatest may not need most.
SSMC_API ssmc_status {1}_member_bytes_max(size_t index, size_t *bytes);

/// Gives the size of the scratch memory at these sizes, and prepares the kernels for {2}.
SSMC_API ssmc_status {1}_scratch_bytes_for(const {0}_sizes *sizes, int threads,
    size_t *bytes);
)";

constexpr const char *cpuDeclarations = R"(
/// Gives enough for all sizes within the bounds, and prepares the kernels for them.
SSMC_API ssmc_status {0}_scratch_bytes_max(int threads, size_t *bytes);
)";

constexpr const char *cudaDeclarations = R"(
/// Frees what was prepared for every size so far. No call of {0} may be under way.
SSMC_API void {0}_release(void);
)";

constexpr const char *graphDeclarations = R"(
/// The size of the tape at these sizes, and enough for all sizes within the bounds.
SSMC_API ssmc_status {1}_tape_bytes_for(const {0}_sizes *sizes, size_t *bytes);
SSMC_API size_t {1}_tape_bytes_max(void);

/// Like the functions above, at these sizes. {1}_state_create allocates enough for all sizes.
SSMC_API ssmc_status {1}_status_for(const {0}_sizes *sizes, int64_t status);
SSMC_API ssmc_status {1}_state_save_for(const {0}_sizes *sizes, const char *path,
    const {0}_weights *weights, const {1}_forward_arguments *arguments);
SSMC_API ssmc_status {1}_state_load_for(const {0}_sizes *sizes, const char *path,
    const {0}_weights *weights, const {1}_forward_arguments *arguments);
)";

/// Finds formulas for one argument that hold in every variant. They are only for a comment, so it
/// is enough to compare values at some sizes of each.
class CommonLayout {
public:
  CommonLayout(const Function &function, size_t position) : sizes(function.graph->program().sizes) {
    for (const Variant &variant : function.graph->variants) {
      const Argument &argument = variant.entry(function.isForward()).arguments[position];
      if (isUnused(argument))
        continue;
      const Form form{variant.program.formulas, &argument};
      forms.push_back(form);
      for (const Region &region : llvm::ArrayRef(variant.regions).take_front(4)) {
        samples.push_back({form, region.least()});
        samples.push_back({form, region.most()});
      }
      Sample &compiled = samples.emplace_back(Sample{form});
      for (const Size &size : variant.program.sizes)
        compiled.sizes.push_back(size.value);
    }
  }

  std::string text(std::vector<Number> Argument::*list) const {
    const size_t rank = forms.front().argument->shape.size();
    if (llvm::any_of(forms, [&](const Form &form) { return form.argument->shape.size() != rank; }))
      return "?";
    std::vector<std::string> parts(rank);
    for (auto [axis, part] : llvm::enumerate(parts))
      part = numberText(list, axis);
    return "[" + llvm::join(parts, ", ") + "]";
  }

private:
  struct Form {
    llvm::ArrayRef<Formula> formulas;
    const Argument *argument;
  };
  struct Sample {
    Form form;
    std::vector<int64_t> sizes;

    std::optional<int64_t> value(std::vector<Number> Argument::*list, size_t axis) const {
      return valueAt(form.formulas, (form.argument->*list)[axis], sizes);
    }
  };

  std::string numberText(std::vector<Number> Argument::*list, size_t axis) const {
    const auto fits = [&](llvm::ArrayRef<Formula> formulas, Number number) {
      return llvm::all_of(samples, [&](const Sample &sample) {
        // The stride of an axis of one element means nothing.
        return (list == &Argument::strides && sample.value(&Argument::shape, axis) == 1) ||
               valueAt(formulas, number, sample.sizes) == sample.value(list, axis);
      });
    };
    for (const auto &[formulas, argument] : forms)
      if (const Number number = (argument->*list)[axis]; fits(formulas, number))
        return formulaText(formulas, sizes, number);
    // A size that each variant fixes has a formula in none.
    for (auto [index, size] : llvm::enumerate(sizes))
      if (fits({{Formula::Kind::Size, int64_t(index)}}, {0, 0}))
        return size.name;
    return "?";
  }

  llvm::ArrayRef<Size> sizes;
  std::vector<Form> forms;
  std::vector<Sample> samples;
};

} // namespace

std::string sizesStructText(const Library &library) {
  if (library.sizeMembers.empty())
    return "";
  std::string members, bounds;
  for (const std::string &member : llvm::make_second_range(library.sizeMembers))
    members += "  int64_t " + member + ";\n";
  for (const CompiledGraph &graph : library.graphs) {
    bounds += graph.isSymbolic() ? "\n" : "";
    for (const Size &size : graph.program().sizes)
      bounds += llvm::formatv(boundsTemplate, graph.name, library.sizeMembers.at(size.name),
                              size.least, size.most, size.value);
  }
  return llvm::formatv(structTemplate, library.name, members, bounds);
}

std::string sizedDeclarationsText(const Library &library, const Function &function) {
  const bool cpu = library.target() == Target::Cpu;
  std::string text = llvm::formatv(
      sizedDeclarations, library.name, function.name,
      cpu ? "all sizes" : "them.\n/// A call at sizes that are not prepared is refused");
  text += llvm::formatv(cpu ? cpuDeclarations : cudaDeclarations, function.name);
  if (function.isForward())
    text += llvm::formatv(graphDeclarations, library.name, function.graph->name);
  return text;
}

std::string sizedLayoutText(const Function &function, const Argument &member) {
  const CommonLayout layout(function, &member - function.entry->arguments.data());
  return plainText(member.dtype + " " + layout.text(&Argument::shape) + ", strides " +
                   layout.text(&Argument::strides));
}

} // namespace ssmc
