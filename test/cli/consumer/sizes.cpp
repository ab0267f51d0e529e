// Uses the library of `Mixer` in sized_graphs.py, and aborts where it falls short. argv[1] holds
// the weights. Each further pair of arguments is a batch and a length, at which it prints two
// steps.
#include "require.h"

#include <mixer/mixer.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#define EXPECT(condition)                                                                          \
  ((condition) ? void() : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

/// realtime.cpp, where it is linked in, counts allocations and locks.
thread_local int hindrances = 0;

namespace {

constexpr size_t width = 4;

bool refused(ssmc_status status, const char *reason) {
  return status.code == SSMC_INVALID_ARGUMENT && strstr(status.message, reason);
}

/// Everything has just the memory that these sizes need, so that a sanitizer sees any excess.
class Instance {
public:
  Instance(const char *path, mixer_sizes given) : sizes(given) {
    require(mixer_weights_load(path, &weights));
    require(mixer_state_create(&forward));
    allocateMembers(mixer_forward_describe_for, &forward);
    allocateMembers(mixer_backward_describe_for, &backward);
    call.sizes = &sizes;
    require(mixer_tape_bytes_for(&sizes, &call.tape_bytes));
    for (auto measure : {mixer_forward_scratch_bytes_for, mixer_backward_scratch_bytes_for}) {
      size_t bytes = 0;
      require(measure(&sizes, call.threads, &bytes));
      call.scratch_bytes = std::max(call.scratch_bytes, bytes);
    }
    call.tape = allocate(call.tape_bytes);
    call.scratch = allocate(call.scratch_bytes);

    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::sin(float(i));
    forward.x = backward.x = backward.cotangent_output = x.data();
    forward.slot = &slot;
    std::fill_n(const_cast<float *>(forward.carry), sizes.batch * width, 1);
  }
  Instance(const Instance &) = delete;
  ~Instance() {
    mixer_state_free(&forward);
    mixer_weights_free(&weights);
  }

  void step() {
    const int before = hindrances;
    *forward.status = 1; // Some sizes have no check, but must still write it.
    require(mixer_forward(&weights, &forward, &call));
    require(mixer_commit(&weights, &forward, &call));
    require(mixer_backward(&weights, &backward, &call));
    EXPECT(hindrances == before);
  }

  void print() const {
    for (const std::span<float> values :
         {std::span(forward.output, x.size()), std::span(backward.gradient_x, x.size()),
          std::span(backward.gradient_gain, width)})
      for (const float value : values)
        printf("%.9g\n", value);
  }

  mixer_sizes sizes;
  mixer_weights weights{};
  mixer_forward_arguments forward{};
  mixer_backward_arguments backward{};
  ssmc_call call = SSMC_CALL_INIT;
  int64_t slot = 1;

private:
  /// The memory is full of NaNs.
  void *allocate(size_t bytes) {
    void *memory = nullptr;
    EXPECT(!posix_memalign(&memory, SSMC_ALIGNMENT, bytes));
    owned.emplace_back(memory, free);
    return memset(memory, 0xff, bytes);
  }

  template <class Arguments>
  void allocateMembers(decltype(mixer_forward_describe_for) describe, Arguments *arguments) {
    void **members = reinterpret_cast<void **>(arguments);
    for (size_t i = 0; i < sizeof(Arguments) / sizeof(void *); ++i) {
      ssmc_sized_tensor member;
      require(describe(&sizes, i, &member));
      if (!members[i])
        members[i] = allocate(member.tensor.bytes);
      if (strcmp(member.tensor.name, "slot") == 0)
        members[i] = &slot;
    }
  }

  std::vector<float> x = std::vector<float>(sizes.batch * sizes.length * width);
  std::vector<std::unique_ptr<void, void (*)(void *)>> owned;
};

void wrongCallsAreRefused(const char *path) {
  Instance one(path, {.batch = 3, .length = 20});
  const auto forward = [&] { return mixer_forward(&one.weights, &one.forward, &one.call); };
  one.sizes.length = mixer_MAX_length + 1;
  EXPECT(refused(forward(), "the size 'length' is 41, but must be from 2 to 40"));
  EXPECT(refused(mixer_commit(&one.weights, &one.forward, &one.call), "'length'"));
  one.sizes = {.batch = mixer_MIN_batch - 1, .length = 20};
  EXPECT(refused(forward(), "'batch' is 0"));
  one.sizes.batch = 4;
#ifdef ON_GPU
  EXPECT(refused(forward(), "ask for the scratch size at these sizes first"));
#else
  EXPECT(refused(forward(), "tape_bytes"));
#endif
  one.sizes.batch = 3;
  const size_t scratch = one.call.scratch_bytes;
  one.call.scratch_bytes = SSMC_ALIGNMENT;
  EXPECT(refused(forward(), "scratch_bytes"));
  one.call.scratch_bytes = scratch;

  one.slot = width;
  forward();
  EXPECT(mixer_commit(&one.weights, &one.forward, &one.call).code == SSMC_CHECK_FAILED);
  EXPECT(strstr(mixer_status_for(&one.sizes, *one.forward.status).message, "out of range"));
#ifdef ON_GPU
  mixer_forward_release();
  EXPECT(refused(forward(), "ask for the scratch size"));
#endif
}

#ifndef ON_GPU
/// One preparation, and one allocation, serve sizes that were never asked about.
void allSizesRunInTheSameMemory(const char *path) {
  Instance most(path, {.batch = mixer_MAX_batch, .length = mixer_MAX_length});
  size_t forward = 0, backward = 0;
  require(mixer_forward_scratch_bytes_max(1, &forward));
  require(mixer_backward_scratch_bytes_max(1, &backward));
  ssmc_call &call = most.call;
  call.tape_bytes = mixer_tape_bytes_max();
  call.scratch_bytes = std::max(forward, backward);
  EXPECT(!posix_memalign(&call.tape, SSMC_ALIGNMENT, call.tape_bytes));
  EXPECT(!posix_memalign(&call.scratch, SSMC_ALIGNMENT, call.scratch_bytes));
  for (int64_t batch = mixer_MIN_batch; batch <= mixer_MAX_batch; ++batch)
    for (int64_t length = mixer_MIN_length; length <= mixer_MAX_length; ++length) {
      most.sizes = {batch, length};
      most.step();
    }
  free(call.tape);
  free(call.scratch);
}
#endif

} // namespace

int main(int argc, char **argv) {
  for (int i = 2; i + 1 < argc; i += 2) {
    const mixer_sizes sizes{strtol(argv[i], nullptr, 10), strtol(argv[i + 1], nullptr, 10)};
    Instance first(argv[1], sizes), second(argv[1], sizes);
    first.step();
    first.print();
    require(mixer_state_save_for(&sizes, "state.safetensors", &first.weights, &first.forward));
    require(mixer_state_load_for(&sizes, "state.safetensors", &second.weights, &second.forward));
    second.step();
    second.print();
  }
#ifndef ON_GPU
  allSizesRunInTheSameMemory(argv[1]);
#endif
  wrongCallsAreRefused(argv[1]);
}
