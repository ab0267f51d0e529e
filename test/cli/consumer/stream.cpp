// Takes `input` through the stream of models/causal.py's Voice in random blocks, checks what a
// stream promises, and writes each output with time as its slowest axis.
#include <voice/voice.hpp>

#include <cfloat>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <vector>

thread_local int hindrances = 0;

namespace {

using Stream = ssmc::voice::Stream50;
using Floats = std::vector<float>;
constexpr size_t width = 4, length = 400;

void expect(bool holds, const char *what) {
  if (!holds)
    throw std::runtime_error(what);
}

template <class Action>
void expectFailure(ssmc_code code, const char *what, Action action) {
  try {
    action();
  } catch (const ssmc::Error &error) {
    return expect(error.code == code, what);
  }
  expect(false, what);
}

struct Outputs {
  Floats audio, frames, last = Floats(3);
  bool operator==(const Outputs &) const = default;
};

void appendSteps(Floats &all, const Floats &block, size_t steps) {
  for (size_t i = 0; i < steps * width; ++i)
    all.push_back(block[i % width * steps + i / width]);
}

/// The block's memory serves as both input and output.
Outputs run(Stream &stream, const Floats &input, size_t begin, size_t end) {
  std::minstd_rand host(begin + 1);
  const float gain = 0.5;
  Outputs all;
  Floats block(Stream::max_block * width), frames(block.size());
  for (size_t steps = 0; begin < end; begin += steps) {
    steps = std::min<size_t>(host() % (host() % 2 ? 6 : Stream::max_block + 1), end - begin);
    for (size_t i = 0; i < steps * width; ++i)
      block[i] = input[i / steps * length + begin + i % steps];
    const int before = hindrances;
    const auto given =
        stream.process({block.data(), steps * width}, {&gain, 1}, block, frames, all.last);
    expect(hindrances == before, "a block allocates or locks");
    expect(given[0] == steps, "an output at the input's rate has other steps");
    appendSteps(all.audio, block, given[0]);
    appendSteps(all.frames, frames, given[1]);
  }
  return all;
}

void write(const char *path, const Floats &numbers) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char *>(numbers.data()),
             std::streamsize(numbers.size() * sizeof(float)));
}

void checkState(Stream &stream, Stream &other, const Floats &input) {
  stream.reset();
  run(stream, input, 0, 103);
  stream.save("state.safetensors");
  other.copy_state(stream);
  const Outputs rest = run(stream, input, 103, length);
  expect(run(other, input, 103, length) == rest, "a copy goes on differently");

  other.load("state.safetensors");
  expectFailure(SSMC_INVALID_FILE, "a wrong file", [&] { other.load("out/voice.safetensors"); });
  Floats large(width * (Stream::max_block + 1)), gain(1), last(3);
  expectFailure(SSMC_INVALID_ARGUMENT, "a long block",
                [&] { other.process(large, gain, large, large, last); });
  expectFailure(SSMC_INVALID_ARGUMENT, "a short output",
                [&] { other.process(std::span(large).first(8), gain, last, large, last); });
  expect(run(other, input, 103, length) == rest, "a loaded state goes on differently");
}

void checkDenormals(Stream &stream) {
  stream.reset();
  Floats block(width * 48, FLT_MIN / 4), frames(block.size()), gain(1, 0), last(3);
  stream.process(block, gain, block, frames, last);
  expect(block == Floats(block.size()), "denormals pass through");
  volatile float smallest = FLT_MIN;
  expect(smallest / 4 > 0, "the caller's arithmetic has changed");
}

} // namespace

int main() try {
  Floats input(width * length);
  std::ifstream("input", std::ios::binary)
      .read(reinterpret_cast<char *>(input.data()), std::streamsize(input.size() * sizeof(float)));
  const ssmc::voice::Weights weights("out/voice.safetensors");
  Stream stream(weights), other(weights);
  const Outputs first = run(stream, input, 0, length);
  write("audio", first.audio);
  write("frames", first.frames);
  write("last", first.last);
  stream.reset();
  expect(run(stream, input, 0, length) == first, "a reset stream goes differently");
  checkState(stream, other, input);
  checkDenormals(stream);

  const auto longestBlock = [&] {
    stream.reset();
    Floats block(input.begin(), input.begin() + width * Stream::max_block), frames(block), last(3);
    stream.process(block, Floats{1}, block, frames, last);
    return block;
  };
  const Floats before = longestBlock();
  // The first is read only by the weight norm, and the others are packed.
  for (float *weight : {weights->down_parametrizations_weight_original0, weights->wide_2_weight,
                        weights->mix_0_weight, weights->up_weight})
    weight[0] *= 2;
  expect(longestBlock() == before, "work on the weights is done for each block");
  stream.set_weights(weights);
  stream.reset();
  write("changed", run(stream, input, 0, length).audio);

  Floats start(width * 48), audio(start.size()), frames(start.size() / 4), last(3);
  for (size_t i = 0; i < start.size(); ++i)
    start[i] = input[i / 48 * length + i % 48];
  ssmc::voice::Model whole(weights);
  whole(start, Floats{0.5}, audio, frames, last);
  write("whole", audio);
  std::printf("%zu %zu\n", Stream::delays[0], Stream::delays[1]);
} catch (const std::exception &error) {
  std::puts(error.what());
  return 1;
}
