// Convolutions, pools and Resize.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

/// Of a stride, a dilation, a pad or a window's side, so that products of two cannot overflow.
constexpr int64_t largest_setting = int64_t{1} << 24;

/// An attribute with `length` entries, each `least` or more. That is also the default.
Shape settings(Call& c, std::string_view name, size_t length, int64_t least) {
  Shape values = c.find<Shape>(name).value_or(Shape());
  if (values.empty()) values.assign(length, least);
  if (values.size() != length ||
      std::ranges::any_of(values, [&](int64_t value) { return value < least || value > largest_setting; })) {
    throw UserError("'{}' is [{}], but needs {} values from {} to {}", name, fmt::join(values, ", "), length,
                    least, largest_setting);
  }
  return values;
}

Shape spatial_sizes(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

enum class AutoPad : uint8_t { none, valid, same_upper, same_lower };

struct Window {
  Shape kernel, strides, dilations, begin, end;
  AutoPad auto_pad = AutoPad::none;

  int64_t reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool pads_to_same() const { return auto_pad >= AutoPad::same_upper; }
  void share_padding(size_t axis, int64_t total) {
    begin[axis] = auto_pad == AutoPad::same_upper ? total >> 1 : total - (total >> 1);
    end[axis] = total - begin[axis];
  }
};

/// Leaves the SAME modes of auto_pad for the caller to resolve.
Window read_window(Call& c, const Shape& kernel) {
  const size_t rank = kernel.size();
  const Shape pads = settings(c, "pads", 2 * rank, 0);
  Window window{kernel,
                settings(c, "strides", rank, 1),
                settings(c, "dilations", rank, 1),
                {pads.begin(), pads.begin() + std::ssize(kernel)},
                {pads.begin() + std::ssize(kernel), pads.end()},
                static_cast<AutoPad>(c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}))};
  if (window.auto_pad != AutoPad::none) window.begin = window.end = Shape(rank, 0);
  return window;
}

Window sliding_window(Call& c, ValueId x, const Shape& kernel) {
  Window window = read_window(c, kernel);
  const Shape sizes = spatial_sizes(c.shape(x));
  for (size_t i = 0; window.pads_to_same() && i < sizes.size(); ++i) {
    const int64_t covered = (ceil_div(sizes[i], window.strides[i]) - 1) * window.strides[i] + window.reach(i);
    window.share_padding(i, std::max<int64_t>(covered - sizes[i], 0));
  }
  return window;
}

Shape kernel_of(Call& c, ValueId x, ValueId w) {
  if (c.rank(x) > 5 || c.rank(w) != c.rank(x)) {
    throw UserError("its input is {} and its weights are {}, but both need the same rank, from 3 to 5",
                    shape_text(c.shape(x)), shape_text(c.shape(w)));
  }
  const Shape kernel = spatial_sizes(c.shape(w));
  if (c.find<Shape>("kernel_shape").value_or(kernel) != kernel) {
    throw UserError("'kernel_shape' does not match its weights, which are {}", shape_text(c.shape(w)));
  }
  return kernel;
}

ValueId conv_bias(Call& c) { return c.has_input(2) ? c.widened(c.input(2)) : no_value; }

ValueId conv(Call& c) {
  const ValueId x = c.input(0, 3), w = c.input(1);
  const Window window = sliding_window(c, x, kernel_of(c, x, w));
  return c.emit(Conv{window.strides, window.dilations, window.begin, window.end, c.integer("group", 1)},
                {x, w, conv_bias(c)});
}

/// A ConvTranspose whose windows tile the output: a 1x1 convolution gives each window as channels.
ValueId tiling_conv_transpose(Call& c, ValueId x, ValueId w, const Shape& kernel) {
  const Shape in = c.shape(x), ones(kernel.size(), 1), zeros(kernel.size(), 0);
  const int64_t channels = c.shape(w)[1], places = element_count(kernel), rank = std::ssize(kernel);
  Shape filters{channels * places, in[1]};
  filters.resize(in.size(), 1);
  w = c.reshape(c.transpose(c.reshape(w, {in[1], channels * places}), {1, 0}), filters);
  ValueId bias = conv_bias(c);
  if (bias != no_value)
    bias = c.reshape(c.expand(c.along(bias, 0, 2), {channels, places}), {channels * places});
  const ValueId windows = c.emit(Conv{ones, ones, zeros, zeros}, {x, w, bias});

  Shape split{in[0] * channels}, order{0}, out{in[0], channels};
  split.insert(split.end(), kernel.begin(), kernel.end());
  for (int64_t i = 0; i < rank; ++i) {
    split.push_back(in[i + 2]);
    order.insert(order.end(), {1 + rank + i, 1 + i});
    out.push_back(in[i + 2] * kernel[i]);
  }
  return c.reshape(c.transpose(c.reshape(windows, split), order), out);
}

/// Follows each element with stride - 1 zeros, along each spatial axis.
ValueId with_zeros_inserted(Call& c, ValueId x, const Shape& strides) {
  Shape out = c.shape(x), split{out[0] * out[1]}, after{0};
  for (size_t i = 0; i < strides.size(); ++i) {
    split.insert(split.end(), {out[i + 2], 1});
    after.insert(after.end(), {0, strides[i] - 1});
    out[i + 2] *= strides[i];
  }
  if (out == c.shape(x)) return x;
  return c.reshape(c.emit(Pad{.begin = Shape(after.size(), 0), .end = after}, {c.reshape(x, split)}), out);
}

/// ConvTranspose's C,K/groups,kernel... as Conv's K,C/groups,kernel..., with the kernel mirrored.
ValueId mirrored_weights(Call& c, ValueId w, int64_t groups) {
  Shape shape = c.shape(w);
  const int64_t inputs = shape[0] / groups, outputs = shape[1];
  w = c.reshape(w, {groups, inputs, outputs, element_count(spatial_sizes(shape))});
  shape[0] = groups * outputs;
  shape[1] = inputs;
  return c.reshape(c.reversed(c.transpose(w, {0, 2, 1, 3}), 3), shape);
}

ValueId conv_transpose(Call& c) {
  ValueId x = c.input(0, 3);
  const ValueId w = c.input(1);
  Window window = read_window(c, kernel_of(c, x, w));
  const int64_t groups = c.integer("group", 1), channels = c.shape(x)[1];
  if (groups < 1 || groups > channels || channels % groups != 0 || c.shape(w)[0] != channels) {
    throw UserError("weights of {} in {} groups do not fit an input of {}", shape_text(c.shape(w)), groups,
                    shape_text(c.shape(x)));
  }
  const Shape sizes = spatial_sizes(c.shape(x)), ones(sizes.size(), 1), zeros(sizes.size(), 0);
  const Shape extra = settings(c, "output_padding", sizes.size(), 0);
  const bool sized = c.find<Shape>("output_shape").has_value();
  const Shape asked = settings(c, "output_shape", sizes.size(), 1);
  for (size_t i = 0; i < sizes.size() && (sized || window.pads_to_same()); ++i) {
    const int64_t full = (sizes[i] - 1) * window.strides[i] + window.reach(i) + extra[i];
    const int64_t excess = full - (sized ? asked[i] : sizes[i] * window.strides[i]);
    window.share_padding(i, std::max<int64_t>(excess, 0));
    window.end[i] += std::min<int64_t>(excess, 0);
  }
  if (groups == 1 && window.kernel == window.strides && window.dilations == ones && window.begin == zeros &&
      window.end == extra) {
    return tiling_conv_transpose(c, x, w, window.kernel);
  }

  x = with_zeros_inserted(c, x, window.strides);
  Conv conv{ones, window.dilations, zeros, zeros, groups};
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t before = window.reach(i) - 1 - window.begin[i];
    const int64_t after = window.reach(i) - window.strides[i] - window.end[i] + extra[i];
    conv.pads_begin[i] = std::max<int64_t>(before, 0);
    conv.pads_end[i] = std::max<int64_t>(after, 0);
    const int64_t kept =
        sizes[i] * window.strides[i] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    x = c.slice(x, static_cast<int64_t>(i) + 2, conv.pads_begin[i] - before, kept);
  }
  return c.emit(conv, {x, mirrored_weights(c, w, groups), conv_bias(c)});
}

Pool read_pool(Call& c, ValueId x, Pool::Kind kind) {
  c.required<Shape>("kernel_shape");
  const Window window = sliding_window(c, x, settings(c, "kernel_shape", c.rank(x) - 2, 1));
  Pool pool{kind, window.kernel, window.strides, window.dilations, window.begin, window.end};
  pool.ceil_mode = c.flag("ceil_mode") && !window.pads_to_same();
  return pool;
}

ValueId max_pool(Call& c) {
  const ValueId x = c.input(0, 3);
  // It orders only the second output, which is refused.
  c.irrelevant("storage_order");
  return c.emit(read_pool(c, x, Pool::Kind::max), {x});
}

ValueId average_pool(Call& c) {
  const ValueId x = c.input(0, 3);
  Pool pool = read_pool(c, x, Pool::Kind::average);
  pool.count_padding = c.flag("count_include_pad");
  return c.emit(pool, {x});
}

template <Reduce::Kind kind>
ValueId global_pool(Call& c) {
  const ValueId x = c.input(0, 2);
  return c.reduce(kind, x, axis_range(2, c.rank(x)));
}

/// A scale for each of `axes`, given their `sizes`, which a policy of keeping the aspect ratio then adjusts.
std::vector<double> scales_for_sizes(Call& c, const Shape& from, Shape& sizes) {
  std::vector<double> scales;
  for (size_t i = 0; i < from.size(); ++i) {
    scales.push_back(from[i] == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(from[i]));
  }
  const size_t policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return scales;
  const double common = policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales);
  for (size_t i = 0; i < from.size(); ++i) sizes[i] = std::llround(static_cast<float>(common * from[i]));
  scales.assign(from.size(), common);
  return scales;
}

Shape sizes_for_scales(Call& c, const Shape& from, const std::vector<double>& scales) {
  c.irrelevant("keep_aspect_ratio_policy");
  Shape sizes;
  for (size_t i = 0; i < from.size(); ++i) {
    const float size = static_cast<float>(scales[i]) * static_cast<float>(from[i]);
    if (!(scales[i] > 0 && size <= most_elements)) throw UserError("the scale {} is out of range", scales[i]);
    sizes.push_back(scales[i] == 1 ? from[i] : static_cast<int64_t>(size));
  }
  return sizes;
}

ValueId resize(Call& c) {
  const ValueId x = c.input(0, 1);
  Resize resize{
      .mode = static_cast<Resize::Mode>(c.choice("mode", {"nearest", "linear", "cubic"})),
      .coordinates = static_cast<Resize::Coordinates>(c.choice(
          "coordinate_transformation_mode",
          {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"})),
      .rounding = static_cast<Resize::Rounding>(
          c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      .sizes = c.shape(x),
      .scales = std::vector<double>(c.rank(x), 1),
      .cubic_a = c.real("cubic_coeff_a", -0.75F),
      .exclude_outside = c.flag("exclude_outside")};
  c.expect("antialias", 0);
  // The region and this value act only under tf_crop_and_resize, which is refused.
  c.optional_input(1);
  c.irrelevant("extrapolation_value");

  const Shape axes = checked_axes(c.find<Shape>("axes").value_or(axis_range(0, c.rank(x))), c.rank(x));
  const Shape from = permuted(c.shape(x), axes);
  std::vector<double> scales = c.has_input(2) ? c.known(2, "scales").reals() : std::vector<double>();
  Shape sizes = c.has_input(3) ? c.known_integers(3, "sizes") : Shape();
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    throw UserError("it needs either {0} scales or {0} sizes, but has {1} and {2}", axes.size(),
                    scales.size(), sizes.size());
  }
  check_size(sizes, "its result");
  if (scales.empty()) {
    scales = scales_for_sizes(c, from, sizes);
  } else {
    sizes = sizes_for_scales(c, from, scales);
  }
  for (size_t i = 0; i < axes.size(); ++i)
    resize.sizes[axes[i]] = sizes[i], resize.scales[axes[i]] = scales[i];
  return c.emit(resize, {x});
}

constexpr Converter table[] = {
    {"AveragePool", average_pool},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"GlobalAveragePool", global_pool<Reduce::Kind::mean>},
    {"GlobalMaxPool", global_pool<Reduce::Kind::max>},
    {"MaxPool", max_pool},
    {"Resize", resize},
};

}  // namespace

std::span<const Converter> spatial_converters() { return table; }

}  // namespace ridgeline::importer
