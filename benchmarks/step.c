// Times one step of the library named "model", and prints its 50th output and then the seconds.
// Takes the weights' path, and a file with the input `x`.
#include <model/model.h>

#include "../test/cli/consumer/require.h"

#include <time.h>

enum { checkedStep = 50, timedSteps = 2000 };

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
  model_weights weights;
  ssmc_file *file = NULL;
  static float x[4096], output[4096];
  const ssmc_tensor *input = model_forward_describe(0);
  if (input->bytes > sizeof x)
    return 1;
  require(model_weights_load(argv[argc - 2], &weights));
  require(ssmc_file_open(argv[argc - 1], &file));
  require(ssmc_file_read(file, input, x));
  model_forward_arguments arguments = {.x = x, .output = output};
  require(model_state_create(&arguments));
  ssmc_call call = SSMC_CALL_INIT;
  size_t bytes = 0;
  require(model_forward_scratch_bytes(call.threads, &bytes));
  call.scratch = aligned_alloc(SSMC_ALIGNMENT, bytes);

  double start = 0;
  for (int step = 1; step <= checkedStep + timedSteps; ++step) {
    require(model_forward(&weights, &arguments, &call));
    require(model_commit(&weights, &arguments, &call));
    for (size_t i = 0; step == checkedStep && i < input->bytes / sizeof(float); ++i)
      printf("%.9g ", output[i]);
    if (step == checkedStep)
      start = now();
  }
  printf("%.9g\n", (now() - start) / timedSteps);
  return 0;
}
