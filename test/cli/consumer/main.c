// Runs the libraries that test_library.py generates, on the inputs in the file that it is given.
// Prints one "name: text" line for each result and for each error that it provokes.
#include <other/other.h>
#include <pair/pair.h>

#include "require.h"

enum { rows = 3, width = 5, threads = 2, scratchBytes = 1 << 20 };

static _Alignas(SSMC_ALIGNMENT) char scratch[scratchBytes];

static void prepare(ssmc_status (*measure)(int, size_t *)) {
  size_t bytes = 0;
  require(measure(threads, &bytes));
  if (bytes > scratchBytes)
    abort();
}

static void printTensor(const char *name, const float *elements, int count) {
  printf("%s:", name);
  for (int i = 0; i < count; ++i)
    printf(" %.9g", elements[i]);
  printf("\n");
}

static void printError(const char *name, ssmc_status status) {
  printf("%s: %d %s\n", name, status.code, status.message);
}

int main(int argc, char **argv) {
  float x[rows * width], cotangent[rows * width], output[rows * width];
  float gradientX[rows * width], gradientGain[width];

  ssmc_file *file = NULL;
  require(ssmc_file_open(argv[argc - 1], &file));
  require(ssmc_file_read(file, gate_forward_describe(0), x));
  const ssmc_tensor *tensor = NULL;
  for (size_t i = 0; (tensor = gate_backward_describe(i)); ++i)
    if (tensor->name[0] == 'c')
      require(ssmc_file_read(file, tensor, cotangent));
  ssmc_file_close(file);

  pair_weights weights;
  printError("wrong file", pair_weights_load(argv[argc - 1], &weights));
  require(pair_weights_load(PAIR_WEIGHTS, &weights));

  ssmc_call call = SSMC_CALL_INIT;
  call.tape =
      aligned_alloc(SSMC_ALIGNMENT, (gate_tape_bytes() / SSMC_ALIGNMENT + 1) * SSMC_ALIGNMENT);
  call.scratch = scratch;
  call.threads = threads;

  gate_forward_arguments forward = {.x = x};
  printError("unprepared", gate_forward(&weights, &forward, &call));
  prepare(gate_forward_scratch_bytes);
  printError("no output", gate_forward(&weights, &forward, &call));
  forward.output = output;
  require(gate_forward(&weights, &forward, &call));
  printTensor("output", output, rows * width);

  const gate_backward_arguments backward = {.x = x,
                                            .cotangent_output = cotangent,
                                            .gradient_x = gradientX,
                                            .gradient_mixer_gain = gradientGain};
  prepare(gate_backward_scratch_bytes);
  require(gate_backward(&weights, &backward, &call));
  printTensor("gradient.x", gradientX, rows * width);
  printTensor("gradient.mixer.gain", gradientGain, width);

  prepare(two_rows_forward_scratch_bytes);
  require(
      two_rows_forward(&weights, &(two_rows_forward_arguments){.x = x, .output = output}, &call));
  printTensor("two rows", output, 2 * width);

  const other_weights own = {.mixer_gain = weights.mixer_gain, .shift = x};
  prepare(other_forward_scratch_bytes);
  require(other_forward(&own, &(other_forward_arguments){.x = x, .output = output}, &call));
  printTensor("other", output, rows * width);

  pair_weights_free(&weights);
  free(call.tape);
  return 0;
}
