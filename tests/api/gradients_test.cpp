#include <numeric>

#include "devices.h"

namespace ridgeline::test {
namespace {

using Gradients = OnDevice;
RIDGELINE_ON_DEVICES(Gradients);

double dot(const Array& a, const Array& b) {
  return std::transform_reduce(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

Convolution random_convolution(std::mt19937& random) {
  const auto draw = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  Convolution conv{.groups = draw(1, 3), .channels_last = draw(0, 1) == 1};
  const int64_t inputs = draw(1, 3), axes = draw(1, 3);
  conv.input = {draw(1, 2)};
  conv.weights = {conv.groups * draw(1, 3), inputs};
  conv.pads.resize(2 * axes);
  for (int64_t i = 0; i < axes; ++i) {
    conv.weights.push_back(draw(1, 4));
    conv.strides.push_back(draw(1, 3));
    conv.dilations.push_back(draw(0, 3) == 0 ? 2 : 1);
    conv.pads[i] = draw(0, 4);
    conv.pads[axes + i] = draw(0, 2);
    conv.input.push_back((conv.weights.back() - 1) * conv.dilations[i] + draw(3, 6));
  }
  conv.input.insert(conv.channels_last ? conv.input.end() : conv.input.begin() + 1, conv.groups * inputs);
  return conv;
}

// A convolution is linear in each operand, so its gradients must give <dy, conv(x, w)> for any x and w.
TEST_P(Gradients, AreTheAdjointsOfAnyConvolution) {
  std::mt19937 random(5);
  for (unsigned seed = 0; seed < (GetParam() == "cpu" ? 150 : 12); ++seed) {
    const Convolution conv = random_convolution(random);
    const Array x(conv.input, 3 * seed), w(conv.weights, 3 * seed + 1);
    const Array y = one(conv, {x.view(), w.view()}), dy(y.shape, 3 * seed + 2);
    const Array dx = one(ConvolutionDataGradient{conv}, {dy.view(), w.view()});
    const Array dw = one(ConvolutionWeightGradient{conv}, {x.view(), dy.view()});
    ASSERT_EQ(dx.shape, x.shape) << seed;
    ASSERT_EQ(dw.shape, w.shape) << seed;
    const double rounding = 1e-6 * std::sqrt(dot(y, y) * dot(dy, dy));
    EXPECT_NEAR(dot(dx, x), dot(dy, y), rounding) << seed;
    EXPECT_NEAR(dot(dw, w), dot(dy, y), rounding) << seed;
  }
}

/// Two convolutions with a tanh between them, which learn to give `target`.
class Learner {
 public:
  explicit Learner(OperatorOptions options) : options_(std::move(options)) {}

  /// The first layer's weights and bias, and the second's weights.
  std::vector<Array> parameters{{first_.weights, 1}, {{4}, 2}, {second_.weights, 3}};

  Array answer() const { return Array(run(second_, {hidden().view(), parameters[2].view()}, options_)[0]); }

  double loss(const Array& target) const {
    const Array miss = miss_of(target);
    return dot(miss, miss) / 2;
  }

  std::vector<Array> gradients(const Array& target) const {
    const Array h = hidden(), dy = miss_of(target);
    Array dh(run(ConvolutionDataGradient{second_}, {dy.view(), parameters[2].view()}, options_)[0]);
    for (size_t i = 0; i < h.values.size(); ++i) dh.values[i] *= 1 - h.values[i] * h.values[i];
    const std::vector<Tensor> early =
        run(ConvolutionWeightGradient{first_}, {x_.view(), dh.view()}, options_);
    const std::vector<Tensor> late = run(ConvolutionWeightGradient{second_}, {h.view(), dy.view()}, options_);
    return {Array(early.at(0)), Array(early.at(1)), Array(late.at(0))};
  }

 private:
  Array hidden() const {
    Array h(run(first_, {x_.view(), parameters[0].view(), parameters[1].view()}, options_)[0]);
    for (float& value : h.values) value = std::tanh(value);
    return h;
  }
  Array miss_of(const Array& target) const {
    Array miss = answer();
    for (size_t i = 0; i < miss.values.size(); ++i) miss.values[i] -= target.values[i];
    return miss;
  }

  static inline const Convolution first_{
      .input = {2, 2, 7, 6}, .weights = {4, 2, 3, 3}, .pads = {1}, .bias = true};
  static inline const Convolution second_{.input = {2, 4, 7, 6}, .weights = {2, 4, 3, 2}, .strides = {2}};
  OperatorOptions options_;
  Array x_{first_.input, 4};
};

TEST_P(Gradients, AgreeWithFiniteDifferencesAndTrain) {
  Learner learner(options);
  const Array target(learner.answer().shape, 9);
  const std::vector<Array> gradients = learner.gradients(target);
  for (size_t p = 0; p < gradients.size(); ++p) {
    Array differences = gradients[p];
    for (size_t i = 0; i < differences.values.size(); ++i) {
      constexpr float step = 1.F / 128;
      float& value = learner.parameters[p].values[i];
      const float before = std::exchange(value, value + step);
      const double above = learner.loss(target);
      value = before - step;
      differences.values[i] = static_cast<float>((above - learner.loss(target)) / (2 * step));
      value = before;
    }
    EXPECT_LT(relative_error(gradients[p], differences), 1e-3) << p;
  }

  const double untrained = learner.loss(target);
  for (int step = 0; step < 300; ++step) {
    const std::vector<Array> slopes = learner.gradients(target);
    for (size_t p = 0; p < slopes.size(); ++p) {
      for (size_t i = 0; i < slopes[p].values.size(); ++i)
        learner.parameters[p].values[i] -= 0.01F * slopes[p].values[i];
    }
  }
  EXPECT_LT(learner.loss(target), untrained / 100);
}

}  // namespace
}  // namespace ridgeline::test
