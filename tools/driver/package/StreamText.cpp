#include "tools/driver/package/StreamText.h"

#include "tools/driver/package/HostText.h"

#include "llvm/ADT/Sequence.h"

namespace ssmc {
namespace {

// In these templates "{{" is a brace.

constexpr const char *timingTemplate = R"(
/// A block is a whole number of hops, each of this many steps of the input.
#define {0}_HOP {1}
/// How many zeros each output gives before the model's first step.
)";

constexpr const char *declarationsTemplate = R"(
/// Runs the model on one thread, block by block, and owns its state and all other memory.
typedef struct {1} {1};

/// The most steps in a block.
#define {1}_MAX_BLOCK {2}
/// The model computes once for this many steps of the input. Blocks need not be multiples of it.
#define {1}_HOP {3}
/// For each output, its steps in a hop, and how many zeros it gives before the model's first step.
{4}
/// Makes a stream at its start, and does all work that depends only on the weights. It goes on
/// reading their memory, so keep that, and call {1}_set_weights after any change to it.
SSMC_API ssmc_status {1}_create(const {0}_weights *weights, {1} **stream);

/// Does that work again, with these weights, and keeps the state.
SSMC_API ssmc_status {1}_set_weights({1} *stream, const {0}_weights *weights);

SSMC_API void {1}_free({1} *stream);

/// Takes the next `steps` steps, and gives those that are then due. It neither allocates nor locks,
/// and takes denormal numbers for zero. A failure changes neither the state nor an output.
///
/// Each tensor is dense, with these axes from the slowest. An output may be an input's memory.
{5}///
/// An output's n is `steps` * its rate / the hop, rounded up or down. Unless `produced` is null, it
/// gets the n of each output.
SSMC_API ssmc_status {1}_process({1} *stream, {6},
    size_t steps, size_t *produced);

/// Returns to the start, or takes the state of another stream. They neither allocate nor lock.
SSMC_API void {1}_reset({1} *stream);
SSMC_API ssmc_status {1}_copy({1} *to, const {1} *from);

/// Write and read the state, as safetensors. A failure changes neither the state nor an older file.
SSMC_API ssmc_status {1}_save(const {1} *stream, const char *path);
SSMC_API ssmc_status {1}_load({1} *stream, const char *path);
)";

constexpr const char *definitionsTemplate = R"(
namespace {{
namespace {2}_graph {{

// Each is an argument of forward, its rows, the bytes of a row's step, and its steps in a hop.
constexpr StreamType::Port inputs[] = {{{3}};
constexpr StreamType::Port outputs[] = {{{4}};
constexpr StreamType type{{forward, {1}_HOP, {1}_MAX_BLOCK, inputs, outputs};
constexpr {2}_forward_arguments noArguments{{};

} // namespace {2}_graph

Stream *object({1} *stream) {{ return reinterpret_cast<Stream *>(stream); }
const Stream *object(const {1} *stream) {{ return reinterpret_cast<const Stream *>(stream); }

} // namespace

ssmc_status {1}_create(const {0}_weights *weights, {1} **stream) {{
  if (!weights || !stream)
    return {{SSMC_INVALID_ARGUMENT, "the weights or the place for the stream is null"};
  Stream *made = nullptr;
  const ssmc_status status = createStream(
      {2}_graph::type, {2}_forward_code::pointers(weights, &{2}_graph::noArguments), made);
  *stream = reinterpret_cast<{1} *>(made);
  return status;
}

ssmc_status {1}_set_weights({1} *stream, const {0}_weights *weights) {{
  if (!weights)
    return nullStruct;
  return changeWeights(object(stream), {2}_forward_code::pointers(weights, &{2}_graph::noArguments));
}

void {1}_free({1} *stream) {{ freeStream(object(stream)); }

ssmc_status {1}_process({1} *stream, {5},
    size_t steps, size_t *produced) {{
  return ::ssmc::runtime::process(reinterpret_cast<::ssmc::runtime::Stream *>(stream), {{{6}}, {{{7}}, steps, produced);
}

void {1}_reset({1} *stream) {{ resetStream(object(stream)); }

ssmc_status {1}_copy({1} *to, const {1} *from) {{ return copyStream(object(to), object(from)); }

ssmc_status {1}_save(const {1} *stream, const char *path) {{
  return saveStream(object(stream), path);
}

ssmc_status {1}_load({1} *stream, const char *path) {{ return loadStream(object(stream), path); }
)";

using Port = StreamObject::Port;

std::string parametersText(const StreamObject &stream) {
  const auto text = [](const Port &port) { return port.cType() + " *" + port.parameter; };
  return joined(stream.inputs, text) + ", " + joined(stream.outputs, text);
}

/// Such as "float32 [2, steps]".
std::string axesText(const Port &port) {
  const Argument &argument = *port.argument;
  auto axes = llvm::to_vector(llvm::seq<int64_t>(argument.shape.size()));
  std::ranges::stable_sort(axes, std::greater(),
                           [&](int64_t axis) { return argument.strides[axis].value; });
  const auto sizeText = [&](int64_t axis) -> std::string {
    const char *time = isWritten(argument) ? "n" : "steps";
    return axis == port.axis ? time : intText(argument.shape[axis].value);
  };
  return argument.dtype + " [" + joined(axes, sizeText) + "]";
}

} // namespace

std::string timingText(const Function &forward) {
  const std::optional<StreamForm> &form = forward.graph->program().stream;
  if (!form)
    return "";
  std::string text = llvm::formatv(timingTemplate, forward.name, form->hop);
  for (const Field &field : forward.fields)
    for (const StreamForm::Sequence &sequence : form->sequences)
      if (sequence.isOutput && field.argument->role == Role::Output &&
          sequence.name == field.argument->name)
        text +=
            llvm::formatv("#define {0}_DELAY_{1} {2}\n", forward.name, field.name, sequence.delay);
  return text;
}

int64_t Port::stepElements() const {
  int64_t elements = 1;
  for (auto [size, stride] : llvm::zip_equal(argument->shape, argument->strides))
    elements += (size.value - 1) * stride.value;
  return axis < 0 ? elements : argument->strides[axis].value;
}

int64_t Port::rows() const {
  int64_t elements = 1;
  for (Number size : argument->shape)
    elements *= size.value;
  return axis < 0 ? 1 : elements / (argument->shape[axis].value * stepElements());
}

std::string Port::cType() const {
  return (isWritten(*argument) ? "" : "const ") +
         std::string(runtime::dtypeNamed(argument->dtype).cType);
}

std::optional<StreamObject> StreamObject::of(const Library &library, const Function &forward) {
  const CompiledGraph &graph = *forward.graph;
  const std::optional<StreamForm> &form = graph.program().stream;
  if (!form || library.target() != Target::Cpu)
    return std::nullopt;
  StreamObject stream{library, forward, graph.name + (graph.name == graph.owner ? "_stream" : ""),
                      form->hop, form->hop * form->mostHops};
  UniqueNames names;
  for (const char *taken : {"stream", "steps", "produced", "handle"})
    names.claim(taken);
  for (const Field &field : forward.fields) {
    const Argument &argument = *field.argument;
    const bool isOutput = argument.role == Role::Output;
    if (!isOutput && (argument.role != Role::Input || library.changes(argument)))
      continue;
    Port port{names.claim(field.name), &argument, &argument - forward.entry->arguments.data()};
    for (const StreamForm::Sequence &sequence : form->sequences)
      if (sequence.name == argument.name && sequence.isOutput == isOutput) {
        port.axis = sequence.axis;
        port.rate = sequence.rate;
        port.delay = sequence.delay + (form->hop - 1) * sequence.rate / form->hop;
      }
    (isOutput ? stream.outputs : stream.inputs).push_back(port);
  }
  // Forward takes the inputs that have a time axis last, but the caller gives them as the model
  // did.
  for (const StreamForm::Sequence &sequence : form->sequences)
    if (!sequence.isOutput) {
      const auto own = llvm::find_if(
          stream.inputs, [&](const Port &port) { return port.argument->name == sequence.name; });
      std::rotate(stream.inputs.begin() + sequence.place, own, own + 1);
    }
  return stream;
}

std::string StreamObject::declarations() const {
  std::string timing, layouts;
  for (const Port &port : outputs)
    if (port.axis >= 0)
      timing += llvm::formatv("#define {0}_RATE_{1} {2}\n#define {0}_DELAY_{1} {3}\n", name,
                              port.parameter, port.rate, port.delay);
  for (const Port &port : llvm::concat<const Port>(inputs, outputs))
    layouts += llvm::formatv("///   {0}: {1}{2}\n", port.parameter, axesText(port),
                             port.axis >= 0              ? ""
                             : isWritten(*port.argument) ? ", as of the last whole hop"
                                                         : ", with the strides given above");
  return llvm::formatv(declarationsTemplate, library.name, name, longestBlock, hop, timing, layouts,
                       parametersText(*this));
}

std::string StreamObject::definitions() const {
  const auto portText = [](const Port &port) -> std::string {
    return llvm::formatv("{{{0}, {1}, {2}, {3}}", port.position, port.rows(),
                         port.stepElements() * runtime::dtypeNamed(port.argument->dtype).bytes,
                         port.rate);
  };
  const auto parameter = std::mem_fn(&Port::parameter);
  return llvm::formatv(definitionsTemplate, library.name, name, forward.graph->name,
                       joined(inputs, portText), joined(outputs, portText), parametersText(*this),
                       joined(inputs, parameter), joined(outputs, parameter));
}

} // namespace ssmc
