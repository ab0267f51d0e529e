// Takes a signal through the stream of the library named "effect", and prints each block's seconds.
// The arguments are the weights' path, the steps of a block, and the floats in a block of the input
// and of the output. Then come the paths of those two, which hold one block after another.
#include <effect/effect.h>

#include "../test/cli/consumer/require.h"

#include <time.h>

enum { mostBlocks = 4096 };

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
  if (argc != 7)
    return 1;
  const long steps = strtol(argv[2], NULL, 10);
  const size_t reads = strtoul(argv[3], NULL, 10), writes = strtoul(argv[4], NULL, 10);
  float *const x = malloc(mostBlocks * reads * sizeof(float));
  FILE *const from = fopen(argv[5], "rb"), *const to = fopen(argv[6], "wb");
  if (!x || !from || !to)
    exit(1);
  const size_t blocks = fread(x, reads * sizeof(float), mostBlocks, from);
  float *const output = malloc(blocks * writes * sizeof(float));
  if (!output)
    exit(1);

  effect_weights weights;
  require(effect_weights_load(argv[1], &weights));
  // The first pass only warms up the code and this program's memory. Each has a new stream.
  static double seconds[mostBlocks];
  for (int pass = 0; pass < 2; ++pass) {
    effect_stream *stream = NULL;
    require(effect_stream_create(&weights, &stream));
    for (size_t i = 0; i < blocks; ++i) {
      const double start = now();
      require(effect_stream_process(stream, x + i * reads, output + i * writes, steps, NULL));
      seconds[i] = now() - start;
    }
    effect_stream_free(stream);
  }
  for (size_t i = 0; i < blocks; ++i)
    printf("%.9g\n", seconds[i]);
  const size_t written = fwrite(output, writes * sizeof(float), blocks, to);
  free(x);
  free(output);
  fclose(from);
  return fclose(to) != 0 || written != blocks;
}
