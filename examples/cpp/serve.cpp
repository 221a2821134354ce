// Tunes a model that has one FP32 input, and serves it from four threads: serve MODEL.onnx SAMPLES [SECONDS]

#include <ridgeline/ridgeline.h>

#include <algorithm>
#include <future>
#include <iostream>

namespace {

float first_output(const ridgeline::Engine& engine, float fill) {
  ridgeline::TensorView input{nullptr, ridgeline::Type::f32, engine.inputs()[0].shape};
  // A size that the model leaves open is the caller's to choose.
  std::ranges::replace(input.shape, -1, 1);
  std::vector<float> values(input.count(), fill);
  input.data = values.data();
  ridgeline::Context context(engine);
  return context.run({input})[0].elements<float>()[0];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: serve MODEL.onnx SAMPLES [SECONDS]");
  ridgeline::TuneOptions options;
  options.data = argv[2];
  options.budget_seconds = argc > 3 ? std::stod(argv[3]) : 30;
  for (const ridgeline::Trial& trial : ridgeline::tune(argv[1], "model.engine", 0.01, options).frontier())
    std::cout << trial.latency_ms << " ms at a loss of " << trial.loss << '\n';

  const ridgeline::Engine engine("model.engine");
  std::vector<std::future<float>> answers;
  for (const float fill : {0.0F, 0.25F, 0.5F, 1.0F})
    answers.push_back(std::async(std::launch::async, first_output, engine, fill));
  for (std::future<float>& answer : answers) std::cout << "answer: " << answer.get() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
