#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "ridgeline/ridgeline.h"

namespace ridgeline::test {

/// Floats on the host.
struct Array {
  Shape shape;
  std::vector<float> values;

  Array(const Shape& sizes, unsigned seed) : shape(sizes), values(TensorView{.shape = sizes}.count()) {
    std::mt19937 random(seed);
    for (float& value : values) value = static_cast<float>(random() % 2001) / 1000 - 1;
  }
  explicit Array(const TensorView& tensor)
      : shape(tensor.shape), values(tensor.elements<float>().begin(), tensor.elements<float>().end()) {}

  TensorView view() const { return api::view(values.data(), shape); }
};

inline double relative_error(const Array& given, const Array& wanted) {
  if (given.shape != wanted.shape) return HUGE_VAL;
  double error = 0, size = 0;
  for (size_t i = 0; i < given.values.size(); ++i) {
    error += std::pow(given.values[i] - wanted.values[i], 2);
    size += std::pow(wanted.values[i], 2);
  }
  return std::sqrt(error / size);
}

inline auto refusal(const std::string& saying) {
  return ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(saying));
}

/// Empty if the device opens. A bundle may lack the CPU's back end.
inline std::string why_unusable(const std::string& device) {
  try {
    rank(MatMul{{1, 1}, {1, 1}}, {.device = device, .threads = 2});
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

/// Runs once for each device that opens.
class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string reason = why_unusable(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
  }

  Array one(const Problem& problem, const std::vector<TensorView>& inputs) const {
    return Array(run(problem, inputs, options).at(0));
  }

  OperatorOptions options{.device = GetParam(), .threads = 2};
};

#define RIDGELINE_ON_DEVICES(suite)                                   \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("cpu", "cuda"), \
                           [](const auto& one) { return one.param; })

}  // namespace ridgeline::test
