// Operators that read an image at positions which they are given.

#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/taps.h"
#include "onnx/window.h"

namespace ridgeline::importer {
namespace {

/// A whole `index` mirrored into an axis of `size`, about its outer pixels' centres or else their edges.
ValueId reflected(Call& c, ValueId index, const Size& size, bool about_centres) {
  const Size period = about_centres ? max_of(2 * (size - 1), 1) : 2 * size;
  const ValueId phase = c.apply(Fn::mod, {index, c.scalar(period, index)});
  return c.apply(Fn::min, {phase, c.sub(c.scalar(about_centres ? period : period - 1, index), phase)});
}

/// ONNX's own definition squeezes away a batch of 1.
ValueId affine_grid(Call& c) {
  const ValueId theta = c.widened(c.input(0, 3));
  const Sizes size = c.size_list(1, "size", Call::any_count);
  const int64_t rank = std::ssize(size) - 2;
  check_sizes(size, "its grid");
  if ((rank != 2 && rank != 3) || !assume_same(c.shape(theta), {size[0], rank, rank + 1})) {
    throw UserError("matrices of {} do not fit images of {}, with two or three spatial dimensions",
                    shape_text(c.shape(theta)), shape_text(size));
  }
  const bool aligned = c.flag("align_corners");
  Sizes spread(rank + 2, 1);
  spread.front() = size[0], spread.back() = rank;
  const auto column = [&](int64_t index) { return c.reshape(c.item(theta, 2, index), spread); };
  ValueId grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& count = size[axis + 2];
    const ValueId steps = c.shifted(c.scaled(c.cast(c.iota(count), c.type(theta)), 2), 1 - count);
    const ValueId places = c.div(steps, c.scalar(aligned ? max_of(count - 1, 1) : count, steps));
    grid = c.add(grid, c.mul(c.along(places, axis + 1, rank + 2), column(rank - 1 - axis)));
  }
  return c.cast(grid, c.type(c.input(0)));
}

ValueId grid_sample(Call& c) {
  const ValueId x = c.input(0, 3), grid = c.widened(c.input(1, 3));
  const Sizes sizes = spatial_sizes(c.shape(x));
  const int64_t rank = std::ssize(sizes);
  if (rank > 3 || c.rank(grid) != c.rank(x) || !assume_equal(c.shape(grid).back(), rank) ||
      !assume_equal(c.shape(grid)[0], c.shape(x)[0])) {
    throw UserError("a grid of {} does not fit an input of {}, with one to three spatial dimensions",
                    shape_text(c.shape(grid)), shape_text(c.shape(x)));
  }
  const size_t mode = c.opset() < 20 ? c.choice("mode", {"bilinear", "nearest", "bicubic"})
                                     : c.choice("mode", {"linear", "nearest", "cubic"});
  const size_t padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = c.flag("align_corners");
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& size = sizes[axis];
    const ValueId from_edge = c.shifted(c.item(grid, rank + 1, rank - 1 - axis), 1);
    const ValueId position = aligned ? c.mul(from_edge, c.scaled(c.scalar(size - 1, from_edge), 0.5))
                                     : c.scaled(c.shifted(c.scaled(from_edge, size), -1), 0.5);
    Taps taps = mode == 0   ? linear_taps(c, position)
                : mode == 1 ? Taps{{c.apply(Fn::round, {position})}}
                            : cubic_taps(c, position, -0.75);
    if (padding == 0) taps = with_zero_padding(c, std::move(taps), size);
    for (Tap& tap : taps) tap.index = padding == 2 ? reflected(c, tap.index, size, aligned) : tap.index;
    axes.push_back(std::move(taps));
  }
  const ValueId items = c.along(c.iota(c.shape(x)[0]), 0, rank + 1);
  const ValueId image = is_float(c.type(x)) ? c.widened(x) : c.cast(x, DType::f64);
  return c.cast(c.moved(c.folded(Fn::add, weighted_pixels(c, image, items, axes)), rank + 1, 1), c.type(x));
}

/// Works on tensors of regions, output rows, samples down, output columns, samples across, and channels.
ValueId roi_align(Call& c) {
  const ValueId x = c.widened(c.input(0, 4)),
                rois = c.scaled(c.widened(c.input(1, 2)), c.real("spatial_scale", 1));
  const Size regions = c.shape(rois)[0];
  const int64_t fixed = c.integer("sampling_ratio", 0);
  if (c.rank(x) != 4 || !assume_same(c.shape(rois), {regions, 4}) ||
      !assume_same(c.shape(c.input(2)), {regions})) {
    throw UserError("it needs an N,C,H,W input, regions of R,4 and R batch indices");
  }
  const bool half_pixel =
      c.opset() >= 16 && c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const bool averages = c.choice("mode", {"avg", "max"}) == 0;
  const Shape bins{c.integer("output_height", 1), c.integer("output_width", 1)};
  std::vector<Taps> axes;
  ValueId counted = c.scalar(1, DType::boolean), count = c.scalar(1, rois);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const auto edge = [&](int64_t column) {
      return c.shifted(c.along(c.item(rois, 1, column), 0, 5), half_pixel ? -0.5 : 0);
    };
    const ValueId start = edge(1 - axis);
    ValueId extent = c.sub(edge(3 - axis), start);
    if (!half_pixel) extent = c.apply(Fn::max, {extent, c.scalar(1, extent)});
    const ValueId bin = c.div(extent, c.scalar(bins[axis], extent));
    const ValueId samples = fixed > 0 ? c.scalar(fixed, bin) : c.apply(Fn::relu, {c.apply(Fn::ceil, {bin})});
    const Size most = fixed > 0 || regions == 0
                          ? Size(fixed)
                          : c.sizes_of(c.reduce(Reduce::Kind::max, samples, {0}), "number of samples",
                                       {.least = -Size::limit, .most = Size::limit, .typical = 2})
                                .front();
    const ValueId sample = c.cast(c.along(c.iota(max_of(most, 1)), 2 + 2 * axis, 5), c.type(bin));
    const ValueId bin_start =
        c.add(start, c.mul(c.cast(c.along(c.iota(bins[axis]), 1 + 2 * axis, 5), c.type(bin)), bin));
    const ValueId position = c.add(bin_start, c.div(c.mul(c.shifted(sample, 0.5), bin), samples));
    const Size size = c.shape(x)[2 + axis];
    const ValueId used = c.less(sample, samples), inside = c.both(used, c.between(position, -1, size));
    axes.push_back(linear_taps(c, c.clamped(position, 0, size - 1)));
    for (Tap& tap : axes.back()) tap.inside = inside;
    counted = c.both(counted, used);
    count = c.mul(count, samples);
  }
  const std::vector<ValueId> terms =
      weighted_pixels(c, x, c.along(c.cast(c.input(2), DType::i64), 0, 5), axes);
  count = c.reshape(count, {element_count(c.shape(count)), 1, 1, 1, 1, 1});
  ValueId y = c.folded(averages ? Fn::add : Fn::max, terms);
  if (averages) {
    y = c.div(c.reduce(Reduce::Kind::sum, y, {2, 4}), count);
  } else {
    const ValueId none = c.scalar(-std::numeric_limits<double>::infinity(), y);
    y = c.reduce(Reduce::Kind::max, c.select(c.unsqueeze(counted, 5), y, none), {2, 4});
  }
  y = c.select(c.less(c.scalar(0, count), count), y, c.scalar(0, y));
  return c.cast(c.moved(c.squeeze(y, {2, 4}), 3, 1), c.type(c.input(0)));
}

/// Samples each tap of each window, and multiplies those columns by the weights.
ValueId deform_conv(Call& c) {
  ValueId x = c.input(0, 3);
  const ValueId w = c.input(1), offsets = c.widened(c.input(2, c.rank(x)));
  const Window window = sliding_window(c, x, kernel_of(c, x, w));
  const Sizes shape = c.shape(x), outputs = spatial_sizes(c.shape(offsets));
  const int64_t groups = c.integer("group", 1), sets = c.integer("offset_group", 1), filters = c.shape(w)[0];
  if (groups < 1 || sets < 1 || shape[1] % sets != 0 || shape[1] % groups != 0 ||
      c.rank(offsets) != c.rank(x)) {
    throw UserError("its groups and offsets do not fit an input of {}", shape_text(shape));
  }
  const int64_t rank = std::ssize(outputs), taps = element_count(window.kernel);
  const Size pixels = element_count(outputs);
  Sizes split = shape;
  split[0] *= sets, split[1] /= sets;
  const ValueId moves = c.reshape(offsets, {split[0], taps, rank, pixels});
  const std::vector<ValueId> coordinates = tap_coordinates(c, window, outputs);
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const ValueId position = c.add(c.cast(coordinates[axis], c.type(moves)), c.item(moves, 2, axis));
    axes.push_back(with_zero_padding(c, linear_taps(c, position), shape[axis + 2]));
  }
  ValueId columns =
      c.folded(Fn::add, weighted_pixels(c, c.reshape(x, split), c.along(c.iota(split[0]), 0, 3), axes));
  if (c.has_input(4)) columns = c.mul(columns, c.reshape(c.input(4), {split[0], taps, pixels, 1}));
  const int64_t depth = shape[1] / groups * taps;
  columns = c.reshape(c.moved(columns, 3, 1), {shape[0], groups, depth, pixels});
  Sizes result{shape[0], filters};
  result.insert(result.end(), outputs.begin(), outputs.end());
  const ValueId y = c.reshape(c.matmul(c.reshape(w, {groups, filters / groups, depth}), columns), result);
  return c.has_input(3) ? c.add(y, c.along(c.input(3), 1, c.rank(y))) : y;
}

constexpr Converter sampling_table[] = {
    {"AffineGrid", affine_grid},
    {"DeformConv", deform_conv},
    {"GridSample", grid_sample},
    {"RoiAlign", roi_align},
};

}  // namespace

std::span<const Converter> sampling_converters() { return sampling_table; }

}  // namespace ridgeline::importer
