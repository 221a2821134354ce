#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"
#include "onnx/taps.h"

namespace ridgeline::importer {
namespace {

/// A scale for each of `axes`, given their `sizes`, which a policy of keeping the aspect ratio then adjusts.
std::vector<double> scales_for_sizes(Call& c, const Sizes& from, Sizes& sizes) {
  std::vector<double> scales;
  for (size_t i = 0; i < from.size(); ++i) {
    const bool is_known = from[i].is_fixed() && sizes[i].is_fixed();
    scales.push_back(from[i] == 0 || from[i] == sizes[i] ? 1
                     : is_known ? static_cast<float>(sizes[i]) / static_cast<float>(from[i])
                                : 0);
  }
  const size_t policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return scales;
  if (!sizes.is_fixed() || !from.is_fixed())
    throw NeedsFixedSize("it keeps the aspect ratio only of fixed sizes");
  const double common = policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales);
  for (size_t i = 0; i < from.size(); ++i) sizes[i] = std::llround(static_cast<float>(common * from[i]));
  scales.assign(from.size(), common);
  return scales;
}

Sizes sizes_for_scales(Call& c, const Sizes& from, const std::vector<double>& scales) {
  c.irrelevant("keep_aspect_ratio_policy");
  Sizes sizes;
  for (size_t i = 0; i < from.size(); ++i) {
    sizes.push_back(scales[i] == 1 ? from[i] : scaled_size(from[i], static_cast<float>(scales[i])));
    if (!(scales[i] > 0) || sizes[i].least() > most_elements)
      throw UserError("the scale {} is out of range", scales[i]);
  }
  return sizes;
}

/// ONNX aligns the corners to the length before it is rounded. PyTorch and ONNX Runtime use the rounded one.
bool needs_whole_sizes(const Call& c, const Resize& resize) {
  return resize.coordinates == Resize::Coordinates::align_corners && !c.from_pytorch();
}

/// For scales that only a call can tell. The host reads them, with the sizes that they give.
void set_open_scales(Call& c, Resize& resize, ValueId x, const Shape& axes, ValueId scales) {
  c.irrelevant("keep_aspect_ratio_policy");
  const ValueId from = c.cast(c.integer_list(permuted(c.shape(x), axes)), DType::f32);
  const Sizes sizes = c.sizes_of(c.cast(c.mul(from, scales), DType::i64), "size", Call::any_count);
  const Sizes units =
      c.sizes_of(c.cast(c.scaled(c.cast(scales, DType::f64), 1 / Resize::scale_unit), DType::i64), "scale",
                 {.least = 1, .most = Size::limit, .typical = 1});
  resize.sizes = c.shape(x);
  resize.scales.assign(c.rank(x), 1);
  resize.open_scales.assign(c.rank(x), 0);
  for (size_t i = 0; i < axes.size(); ++i)
    resize.sizes[axes[i]] = sizes[i], resize.scales[axes[i]] = 0, resize.open_scales[axes[i]] = units[i];
}

/// Sets the sizes and scales of `axes`, from whichever of the two is given.
void set_sizes(Call& c, Resize& resize, ValueId x, const Shape& axes, std::vector<double> scales,
               Sizes sizes) {
  const Sizes from = permuted(c.shape(x), axes);
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    throw UserError("it needs either {0} scales or {0} sizes, but has {1} and {2}", axes.size(),
                    scales.size(), sizes.size());
  }
  check_sizes(sizes, "its result");
  const bool by_scales = sizes.empty();
  if (by_scales) {
    sizes = sizes_for_scales(c, from, scales);
  } else {
    scales = scales_for_sizes(c, from, sizes);
  }
  resize.sizes = c.shape(x);
  resize.scales.assign(c.rank(x), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    resize.sizes[axes[i]] = sizes[i], resize.scales[axes[i]] = scales[i];
    if (by_scales && needs_whole_sizes(c, resize) && scales[i] != std::floor(scales[i]) &&
        scales[i] * from[i] - sizes[i] > 1e-3) {
      throw UserError(
          "the scale {:g} gives no whole size from {}, and ONNX and its runtimes then disagree on "
          "align_corners. Export it with sizes",
          scales[i], from[i]);
    }
  }
}

/// Integers are interpolated as floats. ONNX Runtime then cuts off the fraction, unless it antialiases, and
/// its quantiser is what makes such nodes.
ValueId resized(Call& c, const Resize& resize, ValueId x) {
  if (resize.mode == Resize::Mode::nearest || !is_8_bit(c.type(x)) || is_float(c.type(x)))
    return c.emit(resize, {x});
  const ValueId y = c.emit(resize, {c.cast(x, DType::f32)});
  // A level between equal ones must not fall by its rounding error.
  constexpr double slack = 1 + 0x1p-20;
  const bool cuts = resize.mode == Resize::Mode::linear && !resize.antialias;
  return c.cast(cuts ? c.scaled(y, slack) : c.apply(Fn::round, {y}), c.type(x));
}

/// Upsample, and Resize at opset 10.
ValueId early_resize(Call& c) {
  const ValueId x = c.input(0, 1);
  Resize resize{.mode = static_cast<Resize::Mode>(c.choice("mode", {"nearest", "linear"})),
                .coordinates = Resize::Coordinates::asymmetric,
                .rounding = Resize::Rounding::floor};
  const auto scales =
      c.opset() < 9 ? c.required<std::vector<double>>("scales") : c.known(1, "scales").reals();
  set_sizes(c, resize, x, axis_range(0, c.rank(x)), scales, {});
  if (resize.mode != Resize::Mode::nearest || std::ranges::min(scales) >= 1) return resized(c, resize, x);
  // `nearest` rounds up along the axes that shrink.
  Resize shrink = resize;
  shrink.rounding = Resize::Rounding::ceil;
  for (size_t i = 0; i < scales.size(); ++i) {
    if (scales[i] > 1) shrink.sizes[i] = c.shape(x)[i];
    (scales[i] > 1 ? shrink : resize).scales[i] = 1;
  }
  return c.emit(resize, {c.emit(shrink, {x})});
}

/// Interpolates along `axis` at a vector of positions.
ValueId resampled(Call& c, const Resize& resize, ValueId x, int64_t axis, ValueId position) {
  const Size size = c.shape(x)[axis];
  if (resize.mode == Resize::Mode::nearest) {
    using enum Resize::Rounding;
    const double shift = resize.rounding == round_prefer_floor  ? -0.5
                         : resize.rounding == round_prefer_ceil ? 0.5
                                                                : 0;
    const Fn fn = resize.rounding == round_prefer_floor || resize.rounding == ceil ? Fn::ceil : Fn::floor;
    return c.gather(x, held_index(c, {c.apply(fn, {c.shifted(position, shift)})}, size), axis);
  }
  std::vector<ValueId> terms, weights;
  for (const Tap& tap : resize.mode == Resize::Mode::linear ? linear_taps(c, position)
                                                            : cubic_taps(c, position, resize.cubic_a)) {
    const ValueId weight = resize.exclude_outside ? c.select(c.between(tap.index, 0, size - 1), tap.weight,
                                                             c.scalar(0, tap.weight))
                                                  : tap.weight;
    weights.push_back(c.cast(c.along(weight, axis, c.rank(x)), c.type(x)));
    terms.push_back(c.mul(c.gather(x, held_index(c, tap, size), axis), weights.back()));
  }
  const ValueId sum = c.folded(Fn::add, terms);
  return resize.exclude_outside ? c.div(sum, c.folded(Fn::add, weights)) : sum;
}

/// tf_crop_and_resize, whose region may arrive at run time.
ValueId cropped(Call& c, const Resize& resize, ValueId x, const Shape& axes) {
  const ValueId region = c.reshape(c.cast(c.input(1), DType::f32), {2, std::ssize(axes)});
  const ValueId outside = c.scalar(c.real("extrapolation_value", 0), x);
  ValueId inside = c.scalar(1, DType::boolean);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = axes[i], last = c.shape(x)[axis] - 1, count = resize.sizes[axis];
    const ValueId bounds = c.scaled(c.item(region, 1, i), last), start = c.slice(bounds, 0, 0, 1);
    const ValueId length = c.sub(c.slice(bounds, 0, 1, 1), start);
    const ValueId position = c.add(start, count == 1 ? c.scaled(length, 0.5)
                                                     : c.div(c.mul(c.cast(c.iota(count), DType::f32), length),
                                                             c.scalar(count - 1, length)));
    inside = c.both(inside, c.along(c.between(position, 0, last), axis, c.rank(x)));
    x = resampled(c, resize, x, axis, position);
  }
  return c.select(inside, x, outside);
}

ValueId resize(Call& c) {
  if (c.opset() < 11) return early_resize(c);
  ValueId x = c.input(0, 1);
  constexpr size_t for_nearest = 5, crops = 6;
  const size_t coordinates =
      c.choice("coordinate_transformation_mode",
               {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric",
                "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  Resize resize{.mode = static_cast<Resize::Mode>(c.choice("mode", {"nearest", "linear", "cubic"})),
                .coordinates = static_cast<Resize::Coordinates>(coordinates < for_nearest ? coordinates : 0),
                .rounding = static_cast<Resize::Rounding>(
                    c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
                .cubic_a = c.real("cubic_coeff_a", -0.75F),
                .exclude_outside = c.flag("exclude_outside")};
  if (coordinates >= for_nearest) c.expect("antialias", 0);
  resize.antialias = c.flag("antialias");
  const Shape axes = checked_axes(c.find<Shape>("axes").value_or(axis_range(0, c.rank(x))), c.rank(x));
  const bool has_open_scales = c.has_input(2) && !c.constant_of(c.input(2)) && !c.is_staged() &&
                               !c.has_input(3) && c.shape(c.input(2)) == Shape{std::ssize(axes)};
  if (has_open_scales && coordinates < for_nearest && !needs_whole_sizes(c, resize)) {
    set_open_scales(c, resize, x, axes, c.input(2));
  } else {
    set_sizes(c, resize, x, axes, c.has_input(2) ? c.known(2, "scales").reals() : std::vector<double>(),
              c.has_input(3) ? c.size_list(3, "sizes", Call::any_count) : Sizes());
  }
  if (coordinates == crops) return cropped(c, resize, x, axes);
  // These two act only on a crop.
  c.optional_input(1);
  c.irrelevant("extrapolation_value");
  if (coordinates != for_nearest) return resized(c, resize, x);
  for (const int64_t axis : axes) {
    if (resize.scales[axis] == 1) continue;
    if (resize.scales[axis] == 0 && resize.sizes[axis] != 0)
      throw NeedsFixedSize("its mode takes only fixed sizes");
    const ValueId centres = c.shifted(c.cast(c.iota(resize.sizes[axis]), DType::f32), 0.5);
    x = resampled(c, resize, x, axis, c.div(centres, c.scalar(resize.scales[axis], centres)));
  }
  return x;
}

constexpr Converter resize_table[] = {
    {"Resize", resize},
    {"Upsample", early_resize},
};

}  // namespace

std::span<const Converter> resize_converters() { return resize_table; }

}  // namespace ridgeline::importer
