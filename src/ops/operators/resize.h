#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// ONNX's Resize, with an entry of `sizes` and of `scales` for every dimension.
struct Resize {
  static constexpr std::string_view name = "resize";
  enum class Mode : uint8_t { nearest, linear, cubic };
  enum class Coordinates : uint8_t {
    half_pixel,
    pytorch_half_pixel,
    half_pixel_symmetric,
    align_corners,
    asymmetric
  };
  enum class Rounding : uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;
  Sizes sizes;
  /// Where only a call can tell one, it is 0. It is then the output's size over the input's, unless
  /// `open_scales` has an entry above 1, which counts in units of `scale_unit`.
  std::vector<double> scales;
  double cubic_a = -0.75;
  bool exclude_outside = false;
  bool antialias = false;
  Sizes open_scales;
  static constexpr double scale_unit = 0x1p-40;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  /// Puts in the scales that were left for an input of shape `x`.
  void settle_scales(const Shape& x);
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t axis) const { return scales[axis] == 1; }
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  LayoutRule layout_rule() const;
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Resize&) const = default;
  void fields(auto&& field) {
    field("mode", mode), field("coordinates", coordinates), field("rounding", rounding),
        field("sizes", sizes), field("scales", scales), field("cubic_a", cubic_a),
        field("exclude_outside", exclude_outside), field("antialias", antialias),
        field("open_scales", open_scales);
  }
};
std::span<const std::string_view> names_of(Resize::Mode);
std::span<const std::string_view> names_of(Resize::Coordinates);
std::span<const std::string_view> names_of(Resize::Rounding);

/// A Resize along one axis: output i is the sum, over t < count, of
/// weights[i * count + t] * input[indices[i * count + t]]. Indices are always in range.
struct ResizeTaps {
  int64_t count = 1;
  std::vector<int64_t> indices;
  std::vector<float> weights;

  /// Whether the axis passes through unchanged.
  bool is_identity(int64_t input_size) const;
};

/// Every back end resizes by these taps, so the coordinate rules stand in one place.
ResizeTaps resize_taps(const Resize& resize, size_t axis, int64_t input_size);

}  // namespace ridgeline
