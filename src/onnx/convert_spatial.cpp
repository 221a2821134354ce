// Convolutions and pools, and their inverses.

#include <algorithm>

#include <cmath>
#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/convolutions.h"
#include "onnx/limits.h"
#include "onnx/window.h"

namespace ridgeline::importer {
namespace {

ValueId conv_bias(Call& c) { return c.has_input(2) ? c.widened(c.input(2)) : no_value; }

ValueId conv(Call& c) {
  ValueId x = c.input(0, 3);
  const ValueId w = c.input(1);
  const Window window = sliding_window(c, x, kernel_of(c, x, w), 0);
  return c.emit(Conv{window.strides, window.dilations, window.begin, window.end, c.integer("group", 1)},
                {x, w, conv_bias(c)});
}

ValueId conv_transpose(Call& c) {
  const ValueId x = c.input(0, 3), w = c.input(1);
  Window window = read_window(c, kernel_of(c, x, w));
  const int64_t groups = c.integer("group", 1), channels = c.shape(w)[0];
  if (groups < 1 || groups > channels || channels % groups != 0 || !assume_equal(c.shape(x)[1], channels)) {
    throw UserError("weights of {} in {} groups do not fit an input of {}", shape_text(c.shape(w)), groups,
                    shape_text(c.shape(x)));
  }
  const Sizes sizes = spatial_sizes(c.shape(x));
  const Shape extra = settings(c, "output_padding", sizes.size(), 0);
  const bool sized = c.find<Shape>("output_shape").has_value();
  const Shape asked = settings(c, "output_shape", sizes.size(), 1);
  for (size_t i = 0; i < sizes.size() && (sized || window.pads_to_same()); ++i) {
    const Size full = (sizes[i] - 1) * window.strides[i] + window.reach(i) + extra[i];
    const int64_t excess = full - (sized ? Size(asked[i]) : sizes[i] * window.strides[i]);
    window.share_padding(i, std::max<int64_t>(excess, 0));
    window.end[i] += std::min<int64_t>(excess, 0);
  }
  Sizes outputs;
  for (size_t i = 0; i < sizes.size(); ++i) {
    outputs.push_back((sizes[i] - 1) * window.strides[i] + window.reach(i) + extra[i] - window.begin[i] -
                      window.end[i]);
  }
  if (!std::ranges::all_of(outputs, std::bind_front(assume_at_most, 1)))
    throw UserError("its pads leave no output");
  return transposed_conv(c, {window.strides, window.dilations, window.begin, window.end, groups}, x, w,
                         conv_bias(c), outputs);
}

template <Reduce::Kind kind>
ValueId global_pool(Call& c) {
  const ValueId x = c.input(0, 2);
  return c.reduce(kind, x, axis_range(2, c.rank(x)));
}

Pool read_pool(Call& c, ValueId& x, Pool::Kind kind, std::optional<double> fill = std::nullopt) {
  c.required<Shape>("kernel_shape");
  const Window window = sliding_window(c, x, settings(c, "kernel_shape", c.rank(x) - 2, 1), fill);
  Pool pool{kind, window.kernel, window.strides, window.dilations, window.begin, window.end};
  pool.ceil_mode = c.flag("ceil_mode") && !window.pads_to_same();
  return pool;
}

/// The place in `x` of the first element of each window that equals its maximum, `y`.
ValueId places_of_maxima(Call& c, const Pool& pool, ValueId x, ValueId y, bool column_major) {
  const Sizes sizes = spatial_sizes(c.shape(x)), outputs = spatial_sizes(c.shape(y));
  const Size planes = count_between(c.shape(x), 0, 2), pixels = element_count(sizes);
  const std::vector<ValueId> coordinates =
      tap_coordinates(c, {pool.kernel, pool.strides, pool.dilations, pool.pads_begin}, outputs);
  ValueId places = tap_places(c, coordinates, sizes, row_major_strides(sizes));
  const ValueId taps = c.gather(c.reshape(x, {planes, pixels}), c.clamped(places, 0, pixels - 1), 1);
  ValueId wins = c.apply(Fn::equal, {taps, c.reshape(y, {planes, 1, element_count(outputs)})});
  if (is_float(c.type(x))) wins = c.apply(Fn::logical_or, {wins, c.apply(Fn::is_nan, {taps})});
  wins = c.cast(c.both(wins, c.between(places, 0, pixels - 1)), DType::f32);
  if (column_major) {
    Shape order = axis_range(0, std::ssize(sizes));
    std::ranges::reverse(order);
    places = tap_places(c, coordinates, sizes, strides_in_order(sizes, order));
  }
  const ValueId first = c.squeeze(c.reduce(Reduce::Kind::arg_max, wins, {1}), {1});
  const ValueId starts = c.along(c.scaled(c.iota(planes), pixels), 0, 2);
  return c.reshape(c.add(c.emit(Gather{0, true}, {places, first}), starts), c.shape(y));
}

ValueId max_pool(Call& c) {
  ValueId x = c.input(0, 3);
  const bool can_pad = is_float(c.type(x)) && !c.wants(1);
  const Pool pool =
      read_pool(c, x, Pool::Kind::max, can_pad ? std::optional<double>(-INFINITY) : std::nullopt);
  const ValueId y = c.emit(pool, {x});
  const bool column_major = c.flag("storage_order");
  if (c.wants(1)) c.set_output(1, places_of_maxima(c, pool, x, y, column_major));
  return y;
}

ValueId average_pool(Call& c) {
  ValueId x = c.input(0, 3);
  Sizes plane = c.shape(x);
  Pool pool = read_pool(c, x, Pool::Kind::average, 0);
  pool.count_padding = c.flag("count_include_pad");
  const ValueId means = c.emit(pool, {x});
  if (pool.count_padding || x == c.input(0)) return means;
  // The padding of open sizes is now part of `x`, and was counted.
  plane[0] = plane[1] = 1;
  ValueId ones = c.filled(plane, 1, c.type(x));
  read_pool(c, ones, Pool::Kind::average, 0);
  return c.div(means, c.emit(pool, {ones}));
}

/// The p-norm, given how to sum the powers.
ValueId lp_norm_by(Call& c, const auto& sum) {
  const ValueId x = c.widened(c.input(0, 3));
  const auto p = static_cast<double>(c.integer("p", 2));
  const ValueId total = sum(c.apply(Fn::pow, {c.apply(Fn::abs, {x}), c.scalar(p, x)}));
  return c.cast(c.apply(Fn::pow, {total, c.scalar(1 / p, x)}), c.type(c.input(0)));
}

ValueId lp_pool(Call& c) {
  return lp_norm_by(c, [&](ValueId powers) {
    // With the overhang of `ceil_mode` as padding, every window is divided by the same count.
    Pool pool = read_pool(c, powers, Pool::Kind::average);
    const Sizes outputs = spatial_sizes(c.shape(c.emit(pool, {powers}))),
                sizes = spatial_sizes(c.shape(powers));
    for (size_t i = 0; i < sizes.size() && pool.ceil_mode; ++i) {
      const Size reach = (outputs[i] - 1) * pool.strides[i] + (pool.kernel[i] - 1) * pool.dilations[i] + 1;
      pool.pads_end[i] = max_of(reach - pool.pads_begin[i] - sizes[i], 0);
    }
    pool.ceil_mode = false;
    pool.count_padding = true;
    return c.scaled(c.emit(pool, {powers}), element_count(pool.kernel));
  });
}

ValueId global_lp_pool(Call& c) {
  return lp_norm_by(
      c, [&](ValueId powers) { return c.reduce(Reduce::Kind::sum, powers, axis_range(2, c.rank(powers))); });
}

ValueId max_unpool(Call& c) {
  const ValueId x = c.input(0, 3);
  c.required<Shape>("kernel_shape");
  const Window window = read_window(c, settings(c, "kernel_shape", c.rank(x) - 2, 1));
  Sizes shape = c.shape(x);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    shape[i + 2] =
        (shape[i + 2] - 1) * window.strides[i] + window.kernel[i] - window.begin[i] - window.end[i];
  }
  if (c.has_input(2) && !assume_same(c.size_list(2, "output_shape", Call::any_count), shape)) {
    throw UserError(
        "its output_shape is not {}, and ONNX and its runtimes then disagree on what the indices mean. "
        "Export it as ScatterElements",
        shape_text(shape));
  }
  check_sizes(shape, "its result");
  const Sizes flat{element_count(c.shape(x))};
  return c.reshape(c.emit(Scatter{}, {c.filled({element_count(shape)}, 0, c.type(x)),
                                      c.reshape(c.input(1), flat), c.reshape(x, flat)}),
                   shape);
}

ValueId columns_to_image(Call& c) {
  const ValueId x = c.input(0, 3);
  const Sizes sizes = c.size_list(1, "image_shape", Call::any_count);
  const Shape block = c.known_integers(2, "block_shape");
  check_sizes(sizes, "its image");
  check_size(block, "its block");
  const int64_t taps = element_count(block);
  const Size pixels = element_count(sizes);
  if (block.size() != sizes.size() || taps == 0) {
    throw UserError("blocks of {} do not fit an image of {}", shape_text(block), shape_text(sizes));
  }
  const Window window = read_window(c, block);
  Sizes outputs, shape{c.shape(x)[0], c.shape(x)[1] / taps};
  for (size_t i = 0; i < sizes.size(); ++i) {
    outputs.push_back((sizes[i] + window.begin[i] + window.end[i] - window.reach(i)) / window.strides[i] + 1);
  }
  const ValueId places = tap_places(c, tap_coordinates(c, window, outputs), sizes, row_major_strides(sizes));
  // What falls in the padding goes to a spare pixel.
  const int64_t spare = all_are(window.begin, 0) && all_are(window.end, 0) ? 0 : 1;
  const Sizes rows{element_count(shape), element_count(c.shape(places))};
  const ValueId image = c.emit(Scatter{1, Scatter::Reduction::add},
                               {c.filled({rows[0], pixels + spare}, 0, c.type(x)),
                                c.expand(c.along(places, 1, 2), rows), c.reshape(x, rows)});
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  return c.reshape(c.slice(image, 1, 0, pixels), shape);
}

constexpr Converter spatial_table[] = {
    {"AveragePool", average_pool},
    {"Col2Im", columns_to_image},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"GlobalAveragePool", global_pool<Reduce::Kind::mean>},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_pool<Reduce::Kind::max>},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool},
};

}  // namespace

std::span<const Converter> spatial_converters() { return spatial_table; }

}  // namespace ridgeline::importer
