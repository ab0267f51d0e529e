// The host code of a graph with symbolic sizes: its variants, and the C functions that choose one.
#include "runtime/core/FormulaNames.h"
#include "tools/driver/package/HostText.h"
#include "tools/driver/package/PlanWriter.h"
#include "tools/driver/package/StreamText.h"

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *exampleTemplate = R"(
namespace {{
namespace {0}_code {{

// At the example's sizes.
{1}
{2}
} // namespace {0}_code
} // namespace
)";

constexpr const char *variantTemplate = R"(
// Compiled at {1}.
namespace variant{0} {{

// `v` holds the value of each of these steps.
constexpr std::array<ssmc::Formula, {2}> formulas = {{{{{3}}};
constexpr std::array<int64_t, {4}> conditions = {{{5}};{6}
constexpr int64_t compiledSizes[] = {{{7}};
constexpr std::array<int64_t, {2}> upperBounds = {{{8}};

ssmc_status describeStatus(int64_t status) {{
{9}}
{10}
constexpr Variant variant{{formulas, conditions, compiledSizes, upperBounds.data(), forward, {11}};

} // namespace variant{0}
)";

constexpr const char *entryTemplate = R"(
// launch(kernel, buffers, extents and strides, constants)
void {0}Launches(Launcher &launch, const Entry &entry) {{
  [[maybe_unused]] const int level = shared::level;
  [[maybe_unused]] const int64_t *v = entry.values;
{2}}

ssmc_status {0}(const int64_t *v, Visitor visit) {{
  using {1}_code::members;
  auto tensors = {1}_code::tensors;
{3}  Entry entry{{tensors, /*tapeBytes=*/{4}, /*arenaBytes=*/{5}, /*alignment=*/{6},
              {0}Launches, /*resources=*/nullptr, v, /*preparing=*/{8}, /*preparedBytes=*/{9}};
{7}}
)";

constexpr const char *sizedCallTemplate =
    R"(  // Each is an input, and the place of its copy on the tape.
  const std::array<Function::Taped, {0}> taped = {{{{{1}}};
  static constexpr std::array<int, {2}> cleared = {{{3}};
  static constexpr std::array<int, {7}> optional = {{{8}};
  const Function function{{shared::device, entry, /*isForward=*/{4}, taped,
                          /*status=*/{5}, /*statusOffset=*/{6}, describeStatus, cleared, optional};
)";

constexpr const char *visitWithState =
    R"(  // Each is a target, its new value, and the positions if that is a patch.
  static constexpr std::array<State::Write, {0}> writes = {{{{{1}}};
  const State state{{shared::device, entry, members, writes, /*status=*/{2}, describeStatus};
  return visit({{entry, function, members, &state});
)";

constexpr const char *visitWithoutState = "  return visit({entry, function, members, nullptr});\n";

constexpr const char *sizedGraphTemplate = R"(
namespace {{
namespace {1}_graph {{

using Kind = ssmc::Formula::Kind;
{2}
// Each is a name, its position in {0}_sizes, and its bounds.
constexpr SizedGraph::Size sizes[] = {{{3}};
constexpr Variant variants[] = {{{4}};
constexpr SizedGraph graph{{shared::device, sizes, variants, shared::setLevel};
constinit SizedFunction forward(graph, &Variant::forward);
{5}
} // namespace {1}_graph
} // namespace

size_t {1}_tape_bytes(void) {{ return {6}; }

size_t {1}_tape_bytes_max(void) {{ return {7}; }

ssmc_status {1}_tape_bytes_for(const {0}_sizes *sizes, size_t *bytes) {{
  return {1}_graph::forward.tapeBytes(sizes, bytes);
}

ssmc_status {1}_status(int64_t status) {{ return {1}_status_for(nullptr, status); }

ssmc_status {1}_status_for(const {0}_sizes *sizes, int64_t status) {{
  return {1}_graph::forward.describeStatus(sizes, status);
}

ssmc_status {1}_state_create({1}_forward_arguments *arguments) {{
  return {1}_graph::forward.createState(arguments);
}

void {1}_state_free({1}_forward_arguments *arguments) {{
  {1}_graph::forward.destroyState(arguments);
}

ssmc_status {1}_commit(const {0}_weights *weights,
    const {1}_forward_arguments *arguments, const ssmc_call *call) {{
  if (!weights || !arguments)
    return nullStruct;
  return {1}_graph::forward.commit({1}_forward_code::pointers(weights, arguments).data(), call);
}
)";

constexpr const char *sizedStateFileTemplate = R"(
ssmc_status {1}_state_{2}(const char *path, const {0}_weights *weights,
    const {1}_forward_arguments *arguments) {{
  return {1}_state_{2}_for(nullptr, path, weights, arguments);
}

ssmc_status {1}_state_{2}_for(const {0}_sizes *sizes, const char *path,
    const {0}_weights *weights, const {1}_forward_arguments *arguments) {{
  if (!weights || !arguments)
    return nullStruct;
  return {1}_graph::forward.{2}State(sizes, path,
      {1}_forward_code::pointers(weights, arguments).data());
}
)";

constexpr const char *sizedFunctionTemplate = R"(
const ssmc_tensor *{1}_describe(size_t index) {{
  using namespace {1}_code;
  return index < members.size() ? &tensors[members[index]] : nullptr;
}

ssmc_status {1}_describe_for(const {0}_sizes *sizes, size_t index, ssmc_sized_tensor *out) {{
  return {2}.describe(sizes, index, out);
}

ssmc_status {1}_member_bytes_max(size_t index, size_t *bytes) {{
  return {2}.mostMemberBytes(index, bytes);
}

ssmc_status {1}_scratch_bytes(int threads, size_t *bytes) {{
  return {2}.scratchBytes(nullptr, threads, bytes);
}

ssmc_status {1}_scratch_bytes_for(const {0}_sizes *sizes, int threads, size_t *bytes) {{
  return {2}.scratchBytes(sizes, threads, bytes);
}

ssmc_status {1}(const {0}_weights *weights,
    const {1}_arguments *arguments, const ssmc_call *call) {{
  if (!weights || !arguments)
    return nullStruct;
  return {2}.run({1}_code::pointers(weights, arguments).data(), call);
}
)";

constexpr const char *cpuFunctionTemplate = R"(
ssmc_status {0}_scratch_bytes_max(int threads, size_t *bytes) {{
  return {1}.mostScratchBytes(threads, bytes);
}

[[gnu::destructor]] static void {0}_unload() {{ {1}.release(); }
)";

constexpr const char *cudaFunctionTemplate = "\nvoid {0}_release(void) {{ {1}.release(); }\n";

const char *directionOf(const Function &function) {
  return function.isForward() ? "forward" : "backward";
}

/// A long list, some items to a line.
std::string wrapped(const std::vector<std::string> &items, size_t inLine) {
  std::string text;
  for (auto [index, item] : llvm::enumerate(items))
    text += (index % inLine == 0 ? "\n    " : " ") + item + ",";
  return text;
}

/// Replaces the example's tensors where a variant's differ.
std::string ownTensorsText(const Function &function, const Entry &entry, Arithmetic &arithmetic) {
  std::string text;
  for (auto [index, source, argument] : llvm::enumerate(function.sources, entry.arguments)) {
    const auto isExample = [](const std::vector<Number> &own, const std::vector<Number> &example) {
      return llvm::equal(own, example, [](Number a, Number b) { return a == Number{b.value}; });
    };
    if (isExample(argument.shape, source.argument->shape) &&
        isExample(argument.strides, source.argument->strides))
      continue;
    const TensorText own("  const", index, source.label, argument, arithmetic.bytesOf(argument));
    text += llvm::formatv("{0}  tensors[{1}] = {2};\n", own.axes, index, own.tensor);
  }
  return text;
}

/// The values that the preparing launches leave lie at the start of the arena, and no other launch
/// writes below their end.
int64_t preparedBytes(const Entry &entry) {
  int64_t end = entry.preparing > 0 ? entry.scratchBytes.value : 0;
  for (const LaunchRecord &launch : llvm::drop_begin(entry.launches, entry.preparing))
    for (const Address &address : launch.buffers)
      if (address.space == Address::Space::Scratch && address.written)
        end = std::min(end, address.bytes.value);
  return end;
}

std::string entryText(const Function &function, const Variant &variant,
                      const LibraryKernels &kernels, Arithmetic &arithmetic) {
  const Entry &entry = variant.entry(function.isForward());
  const CallText call(variant, function.isForward(), arithmetic);
  std::string visit = llvm::formatv(
      sizedCallTemplate, call.taped.size(), llvm::join(call.taped, ", "), call.cleared.size(),
      llvm::join(call.cleared, ", "), function.isForward(), call.status, call.statusOffset,
      call.optional.size(), llvm::join(call.optional, ", "));
  if (function.isForward())
    visit += llvm::formatv(visitWithState, call.writes.size(), llvm::join(call.writes, ", "),
                           call.statusMember);
  else
    visit += visitWithoutState;
  return llvm::formatv(entryTemplate, directionOf(function), function.name,
                       launchesText(entry, kernels.names.at(&variant)),
                       ownTensorsText(function, entry, arithmetic), call.tapeBytes, call.arenaBytes,
                       alignmentOf(variant.program.target), visit, entry.preparing,
                       preparedBytes(entry));
}

/// Raises `mostTapeBytes` to what the variant may need.
std::string variantText(size_t number, llvm::ArrayRef<const Function *> functions,
                        const LibraryKernels &kernels, int64_t &mostTapeBytes) {
  const CompiledGraph &graph = *functions.front()->graph;
  const Variant &variant = graph.variants[number];
  const Program &program = variant.program;
  std::vector<Formula> formulas = program.formulas;
  Arithmetic arithmetic(formulas);
  std::string entries;
  for (const Function *function : functions)
    entries += entryText(*function, variant, kernels, arithmetic);

  const std::vector<Interval> intervals =
      intervalsOver(variant.regions, formulas, program.sizes, graph.path);
  const Number tape = program.tapeBytes;
  mostTapeBytes =
      std::max(mostTapeBytes, tape.formula < 0 ? tape.value : intervals[tape.formula].most);
  std::vector<std::string> steps, upperBounds;
  for (const auto &[step, interval] : llvm::zip_equal(formulas, intervals)) {
    steps.push_back(llvm::formatv("{{Kind::{0}, {1}, {2}}", formulaNames[size_t(step.kind)],
                                  intText(step.a), intText(step.b)));
    upperBounds.push_back(intText(interval.most));
  }
  std::string meanings;
  for (const std::string &condition : conditionsBeyondBounds(program))
    meanings += "\n//   " + plainText(condition);
  return llvm::formatv(variantTemplate, number, plainText(sizesText(program.sizes)), steps.size(),
                       wrapped(steps, 4), program.conditions.size(),
                       joined(program.conditions, intText), meanings,
                       joined(program.sizes, [](const Size &size) { return intText(size.value); }),
                       wrapped(upperBounds, 8), statusText(graph, program), entries,
                       program.backward ? "backward" : "nullptr");
}

} // namespace

std::string sizedGraphText(const Library &library, const CompiledGraph &graph,
                           const LibraryKernels &kernels) {
  std::string text, variants;
  std::vector<const Function *> functions;
  for (const Function &function : library.functions)
    if (function.graph == &graph) {
      functions.push_back(&function);
      text += llvm::formatv(exampleTemplate, function.name, tensorsText(function.sources),
                            membersText(library, function));
    }

  int64_t mostTapeBytes = 0;
  std::vector<std::string> names;
  for (size_t number = 0; number < graph.variants.size(); ++number) {
    variants += variantText(number, functions, kernels, mostTapeBytes);
    names.push_back(llvm::formatv("variant{0}::variant", number));
  }
  const auto sizeText = [&](const Size &size) -> std::string {
    const auto &members = library.sizeMembers;
    return llvm::formatv("{{{0}, {1}, {2}, {3}}", stringLiteral(size.name),
                         std::distance(members.begin(), members.find(size.name)), size.least,
                         size.most);
  };
  const Program &example = graph.program();
  text += llvm::formatv(
      sizedGraphTemplate, library.name, graph.name, variants, joined(example.sizes, sizeText),
      wrapped(names, 4),
      example.backward ? "constinit SizedFunction backward(graph, &Variant::backward);\n" : "",
      example.tapeBytes.value, llvm::alignTo(mostTapeBytes, SSMC_ALIGNMENT));
  for (const char *action : {"save", "load"})
    text += llvm::formatv(sizedStateFileTemplate, library.name, graph.name, action);
  for (const Function *function : functions) {
    const std::string object = graph.name + "_graph::" + directionOf(*function);
    text += llvm::formatv(sizedFunctionTemplate, library.name, function->name, object);
    text +=
        llvm::formatv(library.target() == Target::Cpu ? cpuFunctionTemplate : cudaFunctionTemplate,
                      function->name, object);
  }
  if (const std::optional<StreamObject> stream = StreamObject::of(library, *functions.front()))
    text += stream->definitions();
  return text;
}

} // namespace ssmc
