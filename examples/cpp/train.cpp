// Trains an S4D classifier with Adam on Fashion-MNIST, one pixel a step, and saves its weights.
#include "support.h"

#include <classifier/classifier.h>
#include <zlib.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t pixelCount = size_t(28) * 28, imageCount = 60000;

std::vector<uint8_t> readIdx(const std::string &path, int headerBytes, size_t count) {
  std::vector<uint8_t> bytes(count);
  gzFile file = gzopen(path.c_str(), "rb");
  if (!file || gzseek(file, headerBytes, SEEK_SET) < 0 ||
      gzfread(bytes.data(), 1, count, file) != count)
    fail(("cannot read " + path).c_str());
  gzclose(file);
  return bytes;
}

/// A gradient lies in memory as its weight does, so neither's shape matters here.
struct Parameter {
  float *values;
  std::vector<float> gradient, mean, square;

  void descend(float rate, int step) {
    const float meanScale = 1 / (1 - std::pow(0.9F, float(step))),
                squareScale = 1 / (1 - std::pow(0.999F, float(step)));
    for (size_t i = 0; i < gradient.size(); ++i) {
      mean[i] = std::lerp(gradient[i], mean[i], 0.9F);
      square[i] = std::lerp(gradient[i] * gradient[i], square[i], 0.999F);
      values[i] -= rate * meanScale * mean[i] / (std::sqrt(squareScale * square[i]) + 1e-8F);
    }
  }
};

/// Each generated struct is a list of pointers, which its `describe` function names in order.
std::vector<Parameter> parametersOf(classifier_weights &weights,
                                    classifier_backward_arguments &backward) {
  std::vector<Parameter> parameters;
  for (size_t w = 0; const ssmc_tensor *weight = classifier_weights_describe(w); ++w)
    for (size_t g = 0; const ssmc_tensor *gradient = classifier_backward_describe(g); ++g)
      if (gradient->name == "gradient." + std::string(weight->name)) {
        const std::vector<float> zeros(weight->bytes / sizeof(float));
        parameters.push_back({reinterpret_cast<float **>(&weights)[w], zeros, zeros, zeros});
        reinterpret_cast<float **>(&backward)[g] = parameters.back().gradient.data();
      }
  return parameters;
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 5)
    fail("usage: train WEIGHTS DATA_FOLDER STEPS TRAINED_WEIGHTS");
  const std::string folder = argv[2];
  const int steps = std::stoi(argv[3]);
  const auto images = readIdx(folder + "/train-images-idx3-ubyte.gz", 16, imageCount * pixelCount);
  const auto classes = readIdx(folder + "/train-labels-idx1-ubyte.gz", 8, imageCount);

  classifier_weights weights;
  require(classifier_weights_load(argv[1], &weights));
  const size_t batch = classifier_forward_describe(0)->shape[0];
  std::vector<float> pixels(batch * pixelCount);
  std::vector<int64_t> labels(batch);
  float loss = 0, accuracy = 0;
  const float one = 1;
  classifier_forward_arguments forward{
      .pixels = pixels.data(), .labels = labels.data(), .output_0 = &loss, .output_1 = &accuracy};
  classifier_backward_arguments backward{
      .pixels = pixels.data(), .labels = labels.data(), .cotangent_output_0 = &one};
  require(classifier_state_create(&forward));
  std::vector<Parameter> parameters = parametersOf(weights, backward);

  ssmc_call call = SSMC_CALL_INIT;
  call.threads = int(std::thread::hardware_concurrency());
  size_t forwardBytes = 0, backwardBytes = 0;
  require(classifier_forward_scratch_bytes(call.threads, &forwardBytes));
  require(classifier_backward_scratch_bytes(call.threads, &backwardBytes));
  const auto tape = alignedMemory(classifier_tape_bytes());
  const auto scratch = alignedMemory(std::max(forwardBytes, backwardBytes));
  call.tape = tape.get();
  call.scratch = scratch.get();

  std::minstd_rand random; // NOLINT(*-msc*, *-seed): runs are to repeat.
  constexpr int stepsPerReport = 50;
  float losses = 0, accuracies = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int step = 1; step <= steps; ++step) {
    for (size_t row = 0; row < batch; ++row) {
      const size_t image = random() % imageCount;
      labels[row] = classes[image];
      for (size_t i = 0; i < pixelCount; ++i)
        pixels[row * pixelCount + i] = float(images[image * pixelCount + i]) / 255;
    }
    require(classifier_forward(&weights, &forward, &call));
    require(classifier_backward(&weights, &backward, &call));
    require(classifier_commit(&weights, &forward, &call));
    for (Parameter &parameter : parameters)
      parameter.descend(0.01F * (1 - float(step - 1) / float(steps)), step);

    losses += loss;
    accuracies += accuracy;
    if (step % stepsPerReport == 0) {
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      std::printf("step %d: loss %.3f, accuracy %.1f%%, %.1f s\n", step, losses / stepsPerReport,
                  100 * accuracies / stepsPerReport, spent.count());
      losses = accuracies = 0;
    }
  }
  require(classifier_weights_save(argv[4], &weights));
  classifier_state_free(&forward);
  classifier_weights_free(&weights);
}
