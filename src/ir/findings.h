#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace ridgeline {

/// ONNX nodes that stay wider than the route's precision asks.
struct KeptWide {
  std::vector<std::string> sources;
  std::string reason;

  bool operator==(const KeptWide&) const = default;
};

/// How the first input of a convolution or matmul is held in 8 bits: level q stands for (q - zero) * step.
struct InputScale {
  /// The layer's main ONNX node.
  std::string node;
  float step = 1;
  int zero = 0;
  /// If there are any, the step of each channel is this many times as large.
  std::vector<float> factors;
  /// If there are any, each channel's mean, by which the bias makes up for the rounding of the weights.
  std::vector<float> means;

  bool operator==(const InputScale&) const = default;
};

/// What the range guard allows one of the model's inputs. A call that passes these takes the wide path.
struct InputBounds {
  std::string input;
  double low = 0, high = 0;
  /// Each item that is not all zeros must have an element of this size.
  double least_peak = 0;

  bool operator==(const InputBounds&) const = default;
};

/// Whether an input of this type can have bounds. Floats, pixels and sound can. Wider integers are tokens,
/// places and lengths, whose size says nothing.
inline bool holds_magnitudes(DType type) {
  return is_float(type) || (size_of(type) <= 2 && type != DType::boolean);
}

/// How the inputs that meet one output's weights vary together. The mean product of inputs i and j is about
/// the sum of d[i] * d[j] over the directions d, plus own[i] if they are the same.
struct InputMoments {
  /// The layer's main ONNX node.
  std::string node;
  std::vector<float> own;
  /// One after another, each as long as `own`, and in multiples of its unit. That keeps a plan small.
  std::vector<int8_t> directions;
  std::vector<float> units;

  bool operator==(const InputMoments&) const = default;
};

/// A knob's value for one layer, which an error budget chose in place of the route's.
struct LayerSetting {
  /// The layer's ONNX nodes.
  std::vector<std::string> sources;
  std::string knob, value;

  bool operator==(const LayerSetting&) const = default;
};

/// What samples showed. Like the route, it is an argument of the lowering.
struct Findings {
  /// What FP16 would break.
  std::vector<KeptWide> fragile;
  /// The layers that the route's error budget leaves out. Each entry is one layer.
  std::vector<KeptWide> spared;
  std::vector<InputScale> scales;
  /// Empty if there is no range guard. It changes no layer.
  std::vector<InputBounds> guard;
  std::vector<InputMoments> moments;
  std::vector<LayerSetting> forms;

  /// Whether it holds numbers that were measured on the samples, and that other samples would change.
  bool has_statistics() const { return !scales.empty() || !moments.empty(); }
  /// Whether an error budget chose some layer's arithmetic.
  bool has_choices() const { return !spared.empty() || !forms.empty(); }
  /// Whether it was chosen to suit the samples, which then flatter it.
  bool fitted() const { return has_statistics() || has_choices(); }
  bool operator==(const Findings&) const = default;
};

}  // namespace ridgeline
