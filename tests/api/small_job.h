#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "devices.h"
#include "models/model_bytes.h"

namespace ridgeline::test {

/// y = 2 * relu(x w + 1), with a folder of its own and four samples.
class SmallJob : public ::testing::Test {
 protected:
  SmallJob() {
    std::filesystem::create_directories(folder);
    ::setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
    for (unsigned seed = 0; seed < 4; ++seed) inputs.emplace_back(Shape{3, 2}, seed);
  }
  ~SmallJob() override { std::filesystem::remove_all(folder); }

  static Array wanted(const Array& x) {
    Array y = x;
    for (size_t i = 0; i < y.values.size(); i += 2) {
      y.values[i] = 2 * std::max(x.values[i] + 3 * x.values[i + 1] + 1, 0.0F);
      y.values[i + 1] = 2 * std::max(2 * x.values[i] + 4 * x.values[i + 1] + 1, 0.0F);
    }
    return y;
  }

  std::string engine_bytes() const {
    std::ifstream file(engine, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::string model = ridgeline::testing::model_bytes(R"(
      g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 1}, float two = {2}> {
        product = MatMul(x, w)
        sum = Add(product, b)
        positive = Relu(sum)
        y = Mul(positive, two)
      })");
  const std::filesystem::path folder = ::testing::TempDir() + "ridgeline-job-" + std::to_string(::getpid());
  const std::filesystem::path engine = folder / "engine";
  std::vector<Array> inputs;
};

}  // namespace ridgeline::test
