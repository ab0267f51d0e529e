// Uses the library of models/sampler.py as an application would, and aborts where it falls short.
// Reads its weights from argv[1] and an input from argv[2], and writes files to the working folder.
#include "require.h"

#include <model/model.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>
#include <utility>

#define EXPECT(condition)                                                                          \
  ((condition) ? void() : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

/// realtime.cpp, where it is linked in, counts allocations and locks.
thread_local int hindrances = 0;

namespace {

constexpr int count = 4 * 12;
using Floats = std::array<float, count>;

struct Instance {
  model_weights weights{};
  model_forward_arguments forward{};
  ssmc_call call = SSMC_CALL_INIT;
  Floats x{}, output{}, cotangent{}, gradient{}, unwanted{};
  std::array<int64_t, 2> slots{7, 2};

  Instance(const char *path, const Floats &input) : x(input) {
    require(model_weights_load(path, &weights));
    forward.x = x.data();
    forward.slots = slots.data();
    forward.output = output.data();
    require(model_state_create(&forward));
    size_t most = 0, bytes = 0;
    for (auto measure : {model_forward_scratch_bytes, model_backward_scratch_bytes}) {
      require(measure(call.threads, &bytes));
      most = std::max(most, bytes);
    }
    EXPECT(!posix_memalign(&call.scratch, SSMC_ALIGNMENT, most));
    EXPECT(!posix_memalign(&call.tape, SSMC_ALIGNMENT, model_tape_bytes()));
    cotangent.fill(1);
  }
  Instance(const Instance &) = delete;
  ~Instance() {
    model_state_free(&forward);
    model_weights_free(&weights);
    free(call.scratch);
    free(call.tape);
  }

  ssmc_status step() {
    model_backward_arguments backward{};
    backward.x = x.data();
    backward.cotangent_output = cotangent.data();
    backward.gradient_x = gradient.data();
    backward.gradient_taps = unwanted.data();
    std::array<float, count> spectrum{};
    backward.gradient_spectrum = spectrum.data();
    const int before = hindrances;
    const ssmc_code early = model_forward(&weights, &forward, &call).code;
    require(model_backward(&weights, &backward, &call));
    const ssmc_status status = model_commit(&weights, &forward, &call);
    EXPECT(hindrances == before);
#ifdef IN_TURN // A GPU's forward does not wait for its status.
    EXPECT(early == SSMC_OK);
#else
    EXPECT(early == status.code);
#endif
    return status;
  }

  void run(int steps) {
    while (steps-- > 0)
      require(step());
  }
};

void failedCallsChangeNothing(Instance &instance) {
  for (const int64_t slot :
       {int64_t(4096), int64_t(-4097), INT64_MAX, INT64_MIN, int64_t(1) << 32}) {
    instance.slots[1] = slot;
    const ssmc_status status = instance.step();
    EXPECT(status.code == SSMC_CHECK_FAILED && strstr(status.message, "out of range"));
  }
  instance.slots[1] = 2;
  const float first = std::exchange(instance.x[0], 1000);
  const ssmc_status status = instance.step();
  EXPECT(status.code == SSMC_GUARD_FAILED && strstr(status.message, "x.abs().max() > 100"));
  instance.x[0] = first;

  const model_forward_arguments empty{};
  EXPECT(model_commit(&instance.weights, &empty, &instance.call).code == SSMC_INVALID_ARGUMENT);
  EXPECT(model_commit(nullptr, &empty, &instance.call).code == SSMC_INVALID_ARGUMENT);
  // This file has the buffers, which come first, but not the carry.
  require(model_weights_save("weights.safetensors", &instance.weights));
  require(instance.step());
  EXPECT(model_state_load("weights.safetensors", &instance.weights, &instance.forward).code ==
         SSMC_INVALID_FILE);
  EXPECT(model_weights_save("absent/file", &instance.weights).code == SSMC_INVALID_FILE);
}

} // namespace

int main(int argc, char **argv) {
  const char *weights = argv[argc - 2];
  Floats x;
  ssmc_file *file = nullptr;
  require(ssmc_file_open(argv[argc - 1], &file));
  require(ssmc_file_read(file, model_forward_describe(0), x.data()));
  ssmc_file_close(file);

  std::array<Floats, 4> outputs{};
  {
    std::array<std::jthread, outputs.size()> threads;
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        Instance instance(weights, x);
        instance.run(4);
        outputs[i] = instance.output;
      });
#ifdef IN_TURN
      threads[i].join();
#endif
    }
  }

  Instance first(weights, x), second(weights, x);
  first.run(2);
  require(model_state_save("state.safetensors", &first.weights, &first.forward));
  failedCallsChangeNothing(first);
  first.run(1);
  require(model_state_load("state.safetensors", &second.weights, &second.forward));
  second.run(2);
  EXPECT(second.output == first.output && second.gradient == first.gradient);
  EXPECT(std::ranges::count(outputs, first.output) == outputs.size());
  for (const Floats &values : {first.output, first.gradient})
    for (const float value : values)
      printf("%.9g\n", value);
}
