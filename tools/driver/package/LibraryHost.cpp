#include "tools/driver/package/Library.h"
#include "tools/driver/package/PlanWriter.h"
#include "tools/driver/report/Report.h"
#include "tools/driver/support/Text.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *hostTemplate = R"(#include "ssmc/{1}.h"
#include "ssmc/library.h"
#include "ssmc/processor.h"

#include <array>

using namespace ssmc::runtime;

// Each is in the file of its name. Its symbol is a hash of its code.
namespace ssmc::kernels {{
{3}} // namespace ssmc::kernels

namespace {{
namespace shared {{

{4}
constexpr const Device &device = {2};

/// The level of the kernels that run. Asking for a scratch size sets it.
constinit std::atomic<int> level = 0;
{5}
} // namespace shared

constexpr ssmc_status nullStruct = {{SSMC_INVALID_ARGUMENT,
                                    "the weights or the arguments struct is null"};

} // namespace

ssmc_status {0}_weights_load(const char *path, {0}_weights *weights) {{
  return loadWeights({{shared::device, shared::tensors}, path, weights);
}

ssmc_status {0}_weights_save(const char *path, const {0}_weights *weights) {{
  return saveWeights({{shared::device, shared::tensors}, path, weights);
}

void {0}_weights_free({0}_weights *weights) {{
  freeWeights({{shared::device, shared::tensors}, weights);
}

const ssmc_tensor *{0}_weights_describe(size_t index) {{
  return index < shared::tensors.size() ? &shared::tensors[index] : nullptr;
}
)";

constexpr const char *kernelTemplate = R"(extern "C" KernelFunction SSMC_EACH_LEVEL({1});
constexpr Kernel {0}[] = {{SSMC_EACH_LEVEL({1})};
)";

constexpr const char *extensionsTemplate = R"(extern "C" Extensions SSMC_EACH_LEVEL({0}_extensions);
constexpr const bool *extensions[] = {{SSMC_EACH_LEVEL({0}_extensions)};
)";

constexpr const char *choiceOfLevel = R"(
ssmc_status prepare(Entry &entry, int threads, size_t *bytes) {
  if (int chosen = 0; entry.measuredThreads == 0) {
    using ssmc::kernels::extensions;
    if (ssmc_status status = chooseLevel(extensions, std::size(extensions), &chosen); status.code)
      return status;
    level = chosen;
  }
  return scratchBytes(entry, threads, bytes);
}
)";

constexpr const char *onlyLevel = "constexpr auto prepare = scratchBytes;\n";

constexpr const char *graphTemplate = R"(
size_t {0}_tape_bytes(void) {{ return {1}; }

ssmc_status {0}_status(int64_t status) {{
  static constexpr std::array<ssmc_status, {2} + 1> all = {{{{{{SSMC_OK, nullptr}, {3}}};
  if (uint64_t(status) >= all.size())
    return {{SSMC_INVALID_ARGUMENT, "this is not a status that {0}_forward writes"};
  return all[status];
}
)";

constexpr const char *functionTemplate = R"(
namespace {{
namespace {1}_code {{

{2}
// launch(kernel, buffers, extents and strides, constants)
void launches(Launcher &launch, const Entry &) {{
  [[maybe_unused]] const int level = shared::level;
{3}}

constinit ssmc::Resource *resources = nullptr;
constinit Entry entry{{tensors, /*tapeBytes=*/{4}, /*arenaBytes=*/{5}, /*alignment=*/{6}, launches,
                      &resources};

{11}
constexpr std::array<int, {7}> members = {{{8}};

std::array<const void *, {9}> pointers([[maybe_unused]] const {0}_weights *weights,
    [[maybe_unused]] const {1}_arguments *arguments) {{
  return {{
{10}  };
}

} // namespace {1}_code
} // namespace

const ssmc_tensor *{1}_describe(size_t index) {{
  using namespace {1}_code;
  return index < members.size() ? &tensors[members[index]] : nullptr;
}

ssmc_status {1}_scratch_bytes(int threads, size_t *bytes) {{
  return shared::prepare({1}_code::entry, threads, bytes);
}

ssmc_status {1}(const {0}_weights *weights,
    const {1}_arguments *arguments, const ssmc_call *call) {{
  using namespace {1}_code;
  return weights && arguments ? function(pointers(weights, arguments).data(), call) : nullStruct;
}
)";

constexpr const char *callTemplate = R"(// Each is an input, and the place of its copy on the tape.
constexpr std::array<Function::Taped, {0}> taped = {{{{{1}}};
constexpr Function function{{shared::device, entry, /*isForward=*/{2}, taped,
                            /*status=*/{3}, /*statusOffset=*/{4}, {5}_status};
)";

constexpr const char *stateTemplate = R"(
namespace {{
namespace {1}_forward_code {{

// Each is a target, its new value, and the positions if that is a patch.
constexpr std::array<State::Write, {2}> writes = {{{{{3}}};
constexpr State state{{shared::device, entry, members, writes, /*status=*/{4}, {1}_status};

} // namespace {1}_forward_code
} // namespace

ssmc_status {1}_state_create({1}_forward_arguments *arguments) {{
  return {1}_forward_code::state.create(arguments);
}

void {1}_state_free({1}_forward_arguments *arguments) {{
  {1}_forward_code::state.destroy(arguments);
}

ssmc_status {1}_commit(const {0}_weights *weights,
    const {1}_forward_arguments *arguments, const ssmc_call *call) {{
  using namespace {1}_forward_code;
  return weights && arguments ? state.commit(pointers(weights, arguments).data(), call) : nullStruct;
}
)";

constexpr const char *stateFileTemplate = R"(
ssmc_status {1}_state_{2}(const char *path, const {0}_weights *weights,
    const {1}_forward_arguments *arguments) {{
  using namespace {1}_forward_code;
  return weights && arguments ? state.{2}(path, pointers(weights, arguments).data()) : nullStruct;
}
)";

template <class Range, class Convert>
std::string joined(const Range &range, Convert convert) {
  return llvm::join(llvm::map_to_vector(range, convert), ", ");
}

std::string intText(int64_t number) {
  return number == INT64_MIN ? "INT64_MIN" : std::to_string(number);
}

std::string realText(Sized<double> number) {
  const double real = number.value;
  if (std::isnan(real))
    return "__builtin_nan(\"\")";
  if (std::isinf(real))
    return real < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  const std::string text = exactText(real);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string checkText(const Check &check) {
  return llvm::formatv("\n      {{{0}, {1}}",
                       check.guard ? "SSMC_GUARD_FAILED" : "SSMC_CHECK_FAILED",
                       stringLiteral(check.message));
}

std::string addressText(const Address &address) {
  if (address.space != Address::Space::Argument)
    return llvm::formatv("launch.{0}({1})",
                         address.space == Address::Space::Tape ? "tape" : "scratch",
                         address.bytes.value);
  const std::string offset = address.bytes.value ? ", " + intText(address.bytes.value) : "";
  return llvm::formatv("launch.argument({0}{1})", address.argument, offset);
}

std::string tensorsText(const std::vector<Field> &fields) {
  std::string axes, tensors;
  for (auto [index, field] : llvm::enumerate(fields)) {
    const Argument &argument = *field.argument;
    std::string layout = "nullptr, nullptr";
    if (!argument.shape.empty()) {
      axes += llvm::formatv("constexpr int64_t shape{0}[] = {{{1}}, strides{0}[] = {{{2}};\n",
                            index, joined(valuesOf(argument.shape), intText),
                            joined(valuesOf(argument.strides), intText));
      layout = llvm::formatv("shape{0}, strides{0}", index);
    }
    tensors += llvm::formatv("    /* {0} */ {{{1}, \"{2}\", {3}, {4}, {5}},\n", index,
                             stringLiteral(field.label), argument.dtype, argument.shape.size(),
                             layout, Layout(argument).tensor.bytes);
  }
  return llvm::formatv("{0}constexpr std::array<ssmc_tensor, {1}> tensors = {{{{\n{2}}};\n", axes,
                       fields.size(), tensors);
}

std::string launchesText(const Entry &entry, const std::vector<std::string> &kernelNames) {
  std::string text;
  for (const LaunchRecord &launch : entry.launches) {
    text += llvm::formatv("  // {0}: {1} ({2})\n", plainText(moduleText(launch)), launch.algorithm,
                          plainText(llvm::join(launch.fused, ", ")));
    if (!launch.sources.empty())
      text += "  // " + plainText(llvm::join(launch.sources, ", ")) + "\n";
    text += llvm::formatv(
        "  launch(ssmc::kernels::{0}[level],\n         {{{1}},\n         {{{2}}, {{{3}});\n",
        kernelNames[launch.kernel], joined(launch.buffers, addressText),
        joined(valuesOf(launch.ints), intText), joined(launch.reals, realText));
  }
  return text;
}

std::string functionText(const Library &library, const Function &function,
                         const std::vector<std::string> &kernelNames) {
  const CompiledGraph &graph = *function.graph;
  std::vector<int64_t> members;
  std::vector<std::string> taped;
  std::string pointers;
  int64_t status = -1;
  for (auto [index, source] : llvm::enumerate(function.sources)) {
    pointers += "      " + source.name + ",\n";
    const Argument &argument = *source.argument;
    if (isMember(argument))
      members.push_back(index);
    if (argument.role == Role::Status)
      status = int64_t(index);
    if (argument.role == Role::Input && graph.tapedInputs.contains(argument.name))
      taped.push_back(llvm::formatv("{{{0}, {1}}", index, graph.tapedInputs.at(argument.name)));
  }
  // If the caller gives no memory for the status, it is stored after the arena.
  const int64_t statusOffset =
      int64_t(llvm::alignTo(function.entry->scratchBytes.value, SSMC_ALIGNMENT));
  const int64_t arenaBytes =
      status < 0 ? function.entry->scratchBytes.value : statusOffset + int64_t(sizeof(int64_t));
  return llvm::formatv(functionTemplate, library.name, function.name, tensorsText(function.sources),
                       launchesText(*function.entry, kernelNames), graph.program.tapeBytes.value,
                       arenaBytes, alignmentOf(library.target()), members.size(),
                       joined(members, intText), function.sources.size(), pointers,
                       llvm::formatv(callTemplate, taped.size(), llvm::join(taped, ", "),
                                     function.isForward(), status, statusOffset, graph.name));
}

std::string stateText(const Library &library, const CompiledGraph &graph) {
  const std::vector<Argument> &arguments = graph.program.forward.arguments;
  const auto place = [&](Role role, const std::string &name) -> int64_t {
    const auto found = llvm::find_if(
        arguments, [&](const Argument &other) { return other.role == role && other.name == name; });
    return found == arguments.end() ? -1 : found - arguments.begin();
  };
  std::vector<std::string> writes;
  for (auto [index, value] : llvm::enumerate(arguments))
    if (isNewValue(value))
      writes.push_back(
          llvm::formatv("{{{0}, {1}, {2}}", place(Role::Input, value.name), index,
                        value.role == Role::Patch ? place(Role::Positions, value.name) : -1));
  std::string text = llvm::formatv(stateTemplate, library.name, graph.name, writes.size(),
                                   llvm::join(writes, ", "), place(Role::Status, "status"));
  for (const char *action : {"save", "load"})
    text += llvm::formatv(stateFileTemplate, library.name, graph.name, action);
  return text;
}

} // namespace

std::string hostText(const Library &library, const LibraryKernels &kernels) {
  std::string declarations;
  for (const auto &[name, symbol] : kernels.symbols)
    declarations += llvm::formatv(kernelTemplate, name, symbol);

  const bool cuda = library.target() == Target::Cuda;
  // All kernels of a level have the same options, so any one of them lists the CPU's extensions.
  const bool choosesLevel = !cuda && !kernels.symbols.empty();
  if (choosesLevel)
    declarations += llvm::formatv(extensionsTemplate, kernels.symbols.begin()->second);
  std::string text =
      llvm::formatv(hostTemplate, library.name, cuda ? "cuda_device" : "device",
                    cuda ? "cudaDevice" : "hostDevice", declarations, tensorsText(library.weights),
                    choosesLevel ? choiceOfLevel : onlyLevel);
  for (const Function &function : library.functions) {
    const CompiledGraph &graph = *function.graph;
    if (function.isForward())
      text += llvm::formatv(graphTemplate, graph.name, graph.program.tapeBytes.value,
                            graph.program.checks.size(), joined(graph.program.checks, checkText));
    text += functionText(library, function, kernels.names.at(&graph));
    if (function.isForward())
      text += stateText(library, graph);
  }
  return text;
}

} // namespace ssmc
