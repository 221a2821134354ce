#include "ops/operators/resize.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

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

Tensor blend(const Tensor& x, int64_t axis, const ResizeTaps& taps) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(taps.indices) / taps.count;
  Tensor result(DType::f64, shape);
  const std::span<double> out = result.elements<double>();
  const Reader reader(x);
  const Lines from(x.shape(), axis), to(shape, axis);
  std::vector<double> line(from.length);
  for (int64_t i = 0; i < from.count(); ++i) {
    reader.read(from.first(i), from.stride, line);
    const int64_t first = to.first(i);
    for (int64_t j = 0; j < to.length; ++j) {
      double sum = 0;
      for (int64_t t = j * taps.count; t < (j + 1) * taps.count; ++t) {
        sum += taps.weights[t] * line[taps.indices[t]];
      }
      out[first + j * to.stride] = sum;
    }
  }
  return result;
}

}  // namespace

ValueTypes Resize::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  if (mode != Resize::Mode::nearest) check_float("the input of a linear or cubic resize", x);
  check_list("sizes", sizes, x.shape.size(), 0, max_elements);
  require(scales.size() == x.shape.size(), "scales has {} entries, but needs {}", scales.size(),
          x.shape.size());
  require(std::isfinite(cubic_a), "the cubic coefficient is {}, but must be finite", cubic_a);
  for (size_t i = 0; i < x.shape.size(); ++i) {
    if (!sizes[i].is_fixed() || !x.shape[i].is_fixed()) {
      require(scales[i] != 1 || assume_equal(sizes[i], x.shape[i]), "scale 1 does not change axis {}", i);
      assume(max_of(is_equal(sizes[i], 0), is_at_most(1, x.shape[i])));
      continue;
    }
    // A size is the scaled one, rounded either way.
    const double scaled = scales[i] * x.shape[i];
    require(scales[i] != 1 || sizes[i] == x.shape[i], "scale 1 does not take axis {} from size {} to {}", i,
            x.shape[i], sizes[i]);
    require(sizes[i] == 0 || (scaled >= sizes[i] / 4.0 && scaled <= sizes[i] * 4.0),
            "scale {} does not take axis {} from size {} to {}", scales[i], i, x.shape[i], sizes[i]);
  }
  return {{x.type, sizes}};
}

void Resize::settle_scales(const Shape& x) {
  for (size_t i = 0; i < x.size(); ++i) {
    if (i < open_scales.size() && open_scales[i] > 1)
      scales[i] = static_cast<double>(open_scales[i]) * scale_unit;
    if (scales[i] == 0) scales[i] = x[i] == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(x[i]);
  }
  open_scales.clear();
}

Tensors Resize::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  Tensor x = *inputs[0];
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const ResizeTaps taps = resize_taps(*this, axis, x.shape()[axis]);
    if (taps.is_identity(x.shape()[axis])) continue;
    x = taps.count == 1 ? take(x, axis, taps.indices, 0) : blend(x, axis, taps);
  }
  return {x};
}

LayoutRule Resize::layout_rule() const {
  const bool keeps_channels = scales.size() < 2 || scales[1] == 1;
  return {.form = LayoutRule::Form::strided,
          .follows = LayoutRule::Follows::all,
          .reads_blocks = keeps_channels,
          .writes_blocks = keeps_channels,
          .takes_gaps = true};
}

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

RIDGELINE_NAMES(Resize::Mode, "nearest", "linear", "cubic")
RIDGELINE_NAMES(Resize::Coordinates, "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                "align_corners", "asymmetric")
RIDGELINE_NAMES(Resize::Rounding, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")

}  // namespace ridgeline
