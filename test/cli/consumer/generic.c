// Runs any library named "model", knowing its tensors only by their descriptions.
// Reads weights from argv[1] and inputs from argv[2], and writes each result's bytes to a file.
#include <model/model.h>

#include "require.h"

#include <string.h>

typedef const ssmc_tensor *(*Describe)(size_t);

// Windows has no aligned_alloc.
static void *allocate(size_t bytes) {
  char *start = malloc(bytes + SSMC_ALIGNMENT);
  return start + SSMC_ALIGNMENT - (uintptr_t)start % SSMC_ALIGNMENT;
}

static int isResult(const ssmc_tensor *tensor) {
  return strncmp(tensor->name, "output", 6) == 0 || strncmp(tensor->name, "gradient.", 9) == 0 ||
         strcmp(tensor->name, "status") == 0;
}

static void fill(Describe describe, const ssmc_file *inputs, void **members) {
  for (size_t i = 0; describe(i); ++i) {
    members[i] = allocate(describe(i)->bytes);
    if (!isResult(describe(i)))
      require(ssmc_file_read(inputs, describe(i), members[i]));
  }
}

static void save(Describe describe, void **members) {
  for (size_t i = 0; describe(i); ++i) {
    if (!isResult(describe(i)))
      continue;
    FILE *file = fopen(describe(i)->name, "wb");
    if (!file || fwrite(members[i], describe(i)->bytes, 1, file) != 1 || fclose(file))
      abort();
  }
}

int main(int argc, char **argv) {
  model_weights weights;
  ssmc_file *inputs = NULL;
  require(model_weights_load(argv[argc - 2], &weights));
  require(ssmc_file_open(argv[argc - 1], &inputs));

  model_forward_arguments forward;
  model_backward_arguments backward;
  fill(model_forward_describe, inputs, (void **)&forward);
  fill(model_backward_describe, inputs, (void **)&backward);

  ssmc_call call = SSMC_CALL_INIT;
  call.threads = 2;
  size_t bytes = 0;
  call.tape = allocate(model_tape_bytes());
  require(model_forward_scratch_bytes(call.threads, &bytes));
  call.scratch = allocate(bytes);
  require(model_forward(&weights, &forward, &call));
  require(model_backward_scratch_bytes(call.threads, &bytes));
  call.scratch = allocate(bytes);
  require(model_backward(&weights, &backward, &call));

  save(model_forward_describe, (void **)&forward);
  save(model_backward_describe, (void **)&backward);
  return 0;
}
