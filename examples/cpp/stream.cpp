// Takes a WAV file through a model block by block, as an audio callback would, and times each
// block.
#include "support.h"

#include <denoiser/denoiser.h>
#include <sndfile.h>

#include <algorithm>
#include <chrono>
#include <vector>

int main(int argc, char **argv) {
  if (argc != 4)
    fail("usage: stream WEIGHTS INPUT.wav OUTPUT.wav");
  SF_INFO format{};
  SNDFILE *source = sf_open(argv[2], SFM_READ, &format);
  if (!source || format.channels != 1)
    fail(source ? "the input must have one channel" : sf_strerror(nullptr));
  SNDFILE *sink = sf_open(argv[3], SFM_WRITE, &format);
  if (!sink)
    fail(sf_strerror(nullptr));
  sf_command(sink, SFC_SET_CLIPPING, nullptr, SF_TRUE);

  // Everything that allocates happens here.
  denoiser_weights weights;
  require(denoiser_weights_load(argv[1], &weights));
  const int64_t block = denoiser_forward_describe(0)->shape[1];
  std::vector<float> input(block), output(block);
  denoiser_forward_arguments arguments{.audio = input.data(), .output = output.data()};
  require(denoiser_state_create(&arguments));
  ssmc_call call = SSMC_CALL_INIT;
  size_t bytes = 0;
  require(denoiser_forward_scratch_bytes(call.threads, &bytes));
  const auto scratch = alignedMemory(bytes);
  call.scratch = scratch.get();

  std::chrono::duration<double> total{}, worst{};
  int64_t samples = 0;
  while (const sf_count_t count = sf_readf_float(source, input.data(), block)) {
    const auto start = std::chrono::steady_clock::now();
    require(denoiser_forward(&weights, &arguments, &call));
    require(denoiser_commit(&weights, &arguments, &call));
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    total += spent;
    worst = std::max(worst, spent);
    samples += count;
    if (sf_writef_float(sink, output.data(), count) != count)
      fail(sf_strerror(sink));
  }

  const double seconds = double(samples) / format.samplerate;
  std::printf(
      "%.2f s of sound; real-time factor %.4f; worst latency %.3f ms in blocks of %.3f ms\n",
      seconds, total.count() / seconds, 1e3 * worst.count(),
      1e3 * double(block) / format.samplerate);
  sf_close(source);
  sf_close(sink);
  denoiser_state_free(&arguments);
  denoiser_weights_free(&weights);
}
