// Takes the numbers of in.txt through a stream in blocks of every length, and prints the results.
// Each block goes to a new stream, which loads the state of the last.
#include <denoiser/denoiser.hpp>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <vector>

int main() try {
  using ssmc::denoiser::Stream;
  std::ifstream file("in.txt");
  std::vector<float> samples(std::istream_iterator<float>(file), {});
  const ssmc::denoiser::Weights weights("out/denoiser.safetensors");
  Stream(weights).save("状態.safetensors");
  std::span<float> left = samples;
  for (size_t number = 0; !left.empty(); ++number) {
    const std::span block = left.first(std::min(number % Stream::max_block + 1, left.size()));
    Stream stream(weights);
    stream.load("状態.safetensors");
    stream.process(block, block);
    stream.save("状態.safetensors");
    left = left.subspan(block.size());
  }
  for (const float sample : samples)
    std::printf("%.9g\n", sample);
} catch (const std::exception &error) {
  std::puts(error.what());
  return 1;
}
