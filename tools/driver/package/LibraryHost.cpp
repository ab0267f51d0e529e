#include "tools/driver/package/HostText.h"
#include "tools/driver/package/PlanWriter.h"

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *hostTemplate = R"(#include "ssmc/{1}.h"
#include "ssmc/{6}.h"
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
ssmc_status setLevel() {
  using ssmc::kernels::extensions;
  int chosen = 0;
  const ssmc_status status = chooseLevel(extensions, std::size(extensions), &chosen);
  if (!status.code)
    level = chosen;
  return status;
}
)";

constexpr const char *onlyLevel = "ssmc_status setLevel() { return {}; }\n";

/// A GPU's resources are never freed, since CUDA may have shut down by then.
constexpr const char *releaseOnUnload =
    "[[gnu::destructor]] void unload() { destroy_resources(resources); }\n";

constexpr const char *graphTemplate = R"(
size_t {0}_tape_bytes(void) {{ return {1}; }

ssmc_status {0}_status(int64_t status) {{
{2}}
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
{7}
{8}
{9}
} // namespace {1}_code
} // namespace

const ssmc_tensor *{1}_describe(size_t index) {{
  using namespace {1}_code;
  return index < members.size() ? &tensors[members[index]] : nullptr;
}

ssmc_status {1}_scratch_bytes(int threads, size_t *bytes) {{
  using namespace {1}_code;
  const ssmc_status status = entry.measuredThreads == 0 ? shared::setLevel() : ssmc_status{{};
  return status.code ? status : scratchBytes(entry, threads, bytes);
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

std::string functionText(const Library &library, const Function &function,
                         const LibraryKernels &kernels) {
  const CompiledGraph &graph = *function.graph;
  const Variant &variant = graph.variants.front();
  std::vector<Formula> none;
  Arithmetic arithmetic(none);
  const CallText call(variant, function.isForward(), arithmetic);
  std::string text;
  if (function.isForward())
    text = llvm::formatv(graphTemplate, graph.name, call.tapeBytes,
                         statusText(graph, variant.program));
  text += llvm::formatv(
      functionTemplate, library.name, function.name, tensorsText(function.sources),
      launchesText(*function.entry, kernels.names.at(&variant)), call.tapeBytes, call.arenaBytes,
      alignmentOf(library.target()), library.target() == Target::Cpu ? releaseOnUnload : "",
      llvm::formatv(callTemplate, call.taped.size(), llvm::join(call.taped, ", "),
                    function.isForward(), call.status, call.statusOffset, graph.name),
      membersText(library, function));
  if (!function.isForward())
    return text;
  text += llvm::formatv(stateTemplate, library.name, graph.name, call.writes.size(),
                        llvm::join(call.writes, ", "), call.statusMember);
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
  std::string text = llvm::formatv(
      hostTemplate, library.name, cuda ? "cuda_device" : "device",
      cuda ? "cudaDevice" : "hostDevice", declarations, tensorsText(library.weights),
      choosesLevel ? choiceOfLevel : onlyLevel, library.sizeMembers.empty() ? "library" : "stream");
  for (const Function &function : library.functions)
    if (!function.graph->isSymbolic())
      text += functionText(library, function, kernels);
    else if (function.isForward())
      text += sizedGraphText(library, *function.graph, kernels);
  return text;
}

} // namespace ssmc
