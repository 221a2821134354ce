#pragma once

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

/// What samples showed. Like the route, it is an argument of the lowering.
struct Findings {
  /// What FP16 would break.
  std::vector<KeptWide> fragile;
  /// The layers that the route's error budget leaves out. Each entry is one layer.
  std::vector<KeptWide> spared;
  std::vector<InputScale> scales;
  /// Empty if there is no range guard. It changes no layer.
  std::vector<InputBounds> guard;

  /// Whether it was chosen to suit the samples, which then flatter it.
  bool fitted() const { return !spared.empty() || !scales.empty(); }
  bool operator==(const Findings&) const = default;
};

}  // namespace ridgeline
