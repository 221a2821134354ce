// Prints the median time of one call of an engine from C++, in microseconds: call_cost ENGINE
// Its inputs must be FP32. call_cost.py sets Python's time beside it.

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <list>

#include "ridgeline/engine.h"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: call_cost ENGINE");
  const ridgeline::Engine engine(argv[1], {.threads = 1});
  ridgeline::Context context(engine);
  std::list<std::vector<float>> values;
  std::vector<ridgeline::TensorView> inputs;
  for (const ridgeline::Port& port : engine.inputs()) {
    ridgeline::TensorView& input = inputs.emplace_back(nullptr, port.type, port.shape);
    input.data = values.emplace_back(input.count()).data();
  }
  constexpr int calls = 2000;
  std::array<double, 21> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) context.run(inputs);
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
