// Takes a WAV file through a model as an audio callback would, in blocks whose length the host
// changes from call to call, and times each block.
#include "support.h"

#include <denoiser/denoiser.hpp>
#include <sndfile.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <vector>

int main(int argc, char **argv) try {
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
  ssmc::denoiser::Stream denoiser(argv[1]);
  std::vector<float> buffer(ssmc::denoiser::Stream::max_block);
  std::minstd_rand host(std::random_device{}());
  std::uniform_int_distribution<sf_count_t> blockLength(1, std::ssize(buffer));

  std::chrono::duration<double> total{}, worst{};
  int64_t samples = 0;
  while (const sf_count_t count = sf_readf_float(source, buffer.data(), blockLength(host))) {
    const std::span block(buffer.data(), size_t(count));
    const auto start = std::chrono::steady_clock::now();
    denoiser.process(block, block);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    total += spent;
    worst = std::max(worst, spent);
    samples += count;
    if (sf_writef_float(sink, block.data(), count) != count)
      fail(sf_strerror(sink));
  }

  const double seconds = double(samples) / format.samplerate;
  std::printf(
      "%.2f s of sound; real-time factor %.4f; worst latency %.3f ms in blocks of up to %.3f ms\n",
      seconds, total.count() / seconds, 1e3 * worst.count(),
      1e3 * double(buffer.size()) / format.samplerate);
  sf_close(source);
  sf_close(sink);
} catch (const std::exception &error) {
  fail(error.what());
}
