#include "ops/resize.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {
namespace {

/// Where output `index` falls on the input axis. It is FP32 arithmetic, as in the runtimes that models were
/// checked against, because `nearest` turns a last-bit difference into another pixel.
float source_position(Resize::Coordinates mode, float index, float scale, float input, float output) {
  const float centred = (index + 0.5F) / scale - 0.5F;
  switch (mode) {
    case Resize::Coordinates::half_pixel: break;
    case Resize::Coordinates::pytorch_half_pixel: return output > 1 ? centred : 0;
    case Resize::Coordinates::half_pixel_symmetric:
      return input / 2 * (1 - output / (scale * input)) + centred;
    case Resize::Coordinates::align_corners: return output > 1 ? index * (input - 1) / (output - 1) : 0;
    case Resize::Coordinates::asymmetric: return index / scale;
  }
  return centred;
}

float nearest(Resize::Rounding rounding, float position) {
  switch (rounding) {
    case Resize::Rounding::round_prefer_floor: return std::ceil(position - 0.5F);
    case Resize::Rounding::round_prefer_ceil: return std::floor(position + 0.5F);
    case Resize::Rounding::floor: return std::floor(position);
    case Resize::Rounding::ceil: break;
  }
  return std::ceil(position);
}

double filter_weight(const Resize& resize, double distance) {
  if (resize.mode == Resize::Mode::linear) return std::max(1 - distance, 0.0);
  if (distance >= 2) return 0;
  const double a = resize.cubic_a;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

}  // namespace

bool ResizeTaps::is_identity(int64_t input_size) const {
  if (count != 1 || static_cast<int64_t>(indices.size()) != input_size) return false;
  for (int64_t i = 0; i < input_size; ++i) {
    if (indices[i] != i) return false;
  }
  return true;
}

ResizeTaps resize_taps(const Resize& resize, size_t axis, int64_t input_size) {
  const int64_t output_size = resize.sizes[axis];
  const auto scale = static_cast<float>(resize.scales[axis]);
  const bool unchanged = scale == 1 && output_size == input_size;
  ResizeTaps taps;
  // Antialiasing stretches the filter over all the pixels that shrink into one.
  const double narrowing = resize.antialias ? std::min<double>(scale, 1) : 1;
  if (!unchanged && output_size > 0 && resize.mode != Resize::Mode::nearest)
    taps.count =
        2 * static_cast<int64_t>(std::ceil((resize.mode == Resize::Mode::linear ? 1 : 2) / narrowing));
  const auto clamped = [&](int64_t index) { return std::clamp<int64_t>(index, 0, input_size - 1); };
  for (int64_t i = 0; i < output_size; ++i) {
    const float position = source_position(resize.coordinates, i, scale, input_size, output_size);
    if (taps.count == 1) {
      taps.indices.push_back(unchanged ? i
                                       : clamped(static_cast<int64_t>(nearest(resize.rounding, position))));
      taps.weights.push_back(1);
      continue;
    }
    const int64_t first = static_cast<int64_t>(std::floor(position)) - (taps.count / 2 - 1);
    std::vector<double> weights;
    double total = 0;
    for (int64_t index = first; index < first + taps.count; ++index) {
      const bool dropped = resize.exclude_outside && index != clamped(index);
      weights.push_back(
          dropped ? 0 : filter_weight(resize, narrowing * std::abs(position - static_cast<double>(index))));
      total += weights.back();
      taps.indices.push_back(clamped(index));
    }
    for (const double weight : weights) taps.weights.push_back(static_cast<float>(weight / total));
  }
  return taps;
}

}  // namespace ridgeline
