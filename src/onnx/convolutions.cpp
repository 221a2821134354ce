#include "onnx/convolutions.h"

#include <algorithm>

#include "onnx/limits.h"
#include "onnx/window.h"

namespace ridgeline::importer {
namespace {

/// A convolution with stride 1 that gives `sizes` outputs, of which the first has its first tap at `starts`
/// in `x`. All around `x` are zeros.
ValueId conv_from(Composer& c, Conv op, ValueId x, ValueId w, ValueId bias, const Shape& starts,
                  const Sizes& sizes) {
  op.strides.assign(sizes.size(), 1);
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const Size have = c.shape(x)[i + 2];
    const Size end = starts[i] + sizes[i] + (c.shape(w)[i + 2] - 1) * op.dilations[i];
    const int64_t first = std::clamp<int64_t>(starts[i], 0, have.most());
    x = c.slice(x, i + 2, first, (have.is_fixed() ? clamp_of(end, first, have) : min_of(end, have)) - first);
    op.pads_begin[i] = first - std::min(starts[i], first);
    op.pads_end[i] = end - starts[i] - op.pads_begin[i] - c.shape(x)[i + 2];
  }
  return c.emit(op, {x, w, bias});
}

/// Weights of K,C/groups,taps... as groups*phases*C/groups,K/groups,`kernel`..., where `picks` has a tap for
/// each phase and place in the kernel. The one past the last stands for zero.
ValueId picked_weights(Composer& c, ValueId w, int64_t groups, const Shape& picks, const Shape& kernel) {
  const Shape given = c.shape(w);
  const int64_t taps = count_between(given, 2, std::ssize(given)), places = element_count(kernel);
  const int64_t phases = std::ssize(picks) / places;
  w = c.reshape(w, {given[0] * given[1], taps});
  if (std::ranges::count(picks, taps) > 0) w = c.emit(Pad{.begin = {0, 0}, .end = {0, 1}}, {w});
  if (picks != axis_range(0, taps)) w = c.gather(w, c.integer_list(picks), 1);
  Shape shape{groups * phases * given[1], given[0] / groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return c.reshape(
      c.transpose(c.reshape(w, {groups, given[0] / groups, given[1], phases, places}), {0, 3, 2, 1, 4}),
      shape);
}

/// The taps that meet the outputs of each phase, mirrored. A phase is an output's place within a stride.
Shape taps_by_phase(const Shape& sides, const Shape& strides, const Shape& kernel) {
  const int64_t places = element_count(kernel);
  Shape picks;
  for (int64_t index = 0; index < element_count(strides) * places; ++index) {
    int64_t phase = index / places, place = index % places, tap = 0, apart = 1;
    bool exists = true;
    for (size_t i = sides.size(); i-- > 0;) {
      const int64_t along = (kernel[i] - 1 - place % kernel[i]) * strides[i] + phase % strides[i];
      exists = exists && along < sides[i];
      tap += along * apart;
      apart *= sides[i];
      place /= kernel[i];
      phase /= strides[i];
    }
    picks.push_back(exists ? tap : apart);
  }
  return picks;
}

/// One convolution gives all the phases as channels, which are then interleaved. The phases are the outer
/// ones, so that with the channels last each moves as a whole, and those of the last axis are already in
/// place.
ValueId by_phases(Composer& c, const Conv& forward, ValueId y, ValueId w, ValueId bias, const Sizes& sizes) {
  const Shape &strides = forward.strides, sides = spatial_sizes(c.shape(w));
  const int64_t axes = std::ssize(sizes), phases = element_count(strides);
  const Size batch = c.shape(y)[0], channels = c.shape(w)[1] * forward.groups;
  Shape kernel, starts;
  Sizes steps;
  for (int64_t i = 0; i < axes; ++i) {
    kernel.push_back(ceil_div(sides[i], strides[i]));
    starts.push_back(forward.pads_begin[i] / strides[i] - (kernel[i] - 1) * forward.dilations[i]);
    steps.push_back(ceil_div(forward.pads_begin[i] % strides[i] + sizes[i], strides[i]));
  }
  check_size({phases, element_count(kernel)}, "its kernel");
  w = picked_weights(c, w, forward.groups, taps_by_phase(sides, strides, kernel), kernel);
  const Size groups = forward.groups, in_group = channels / groups;
  if (bias != no_value)
    bias = c.reshape(c.expand(c.reshape(bias, {groups, 1, in_group}), {groups, phases, in_group}),
                     {channels * phases});
  ValueId x = conv_from(c, forward, y, w, bias, starts, steps);
  if (phases == 1) return x;

  Sizes split{batch, groups}, joined{batch, channels};
  Shape order{0, 1, 2 + axes};
  split.insert(split.end(), strides.begin(), strides.end());
  split.push_back(in_group);
  for (int64_t i = 0; i < axes; ++i) {
    split.push_back(steps[i]);
    order.insert(order.end(), {3 + axes + i, 2 + i});
    joined.push_back(steps[i] * strides[i]);
  }
  x = c.reshape(c.transpose(c.reshape(x, split), order), joined);
  for (int64_t i = 0; i < axes; ++i) x = c.slice(x, i + 2, forward.pads_begin[i] % strides[i], sizes[i]);
  return x;
}

/// Follows each element with stride - 1 zeros, along each spatial axis.
ValueId with_zeros_inserted(Composer& c, ValueId x, const Shape& strides) {
  Sizes out = c.shape(x), split{out[0] * out[1]}, after{0};
  for (size_t i = 0; i < strides.size(); ++i) {
    split.insert(split.end(), {out[i + 2], 1});
    after.insert(after.end(), {0, strides[i] - 1});
    out[i + 2] *= strides[i];
  }
  if (out == c.shape(x)) return x;
  return c.reshape(c.emit(Pad{.begin = Shape(after.size(), 0), .end = after}, {c.reshape(x, split)}), out);
}

}  // namespace

ValueId transposed_conv(Composer& c, const Conv& forward, ValueId y, ValueId w, ValueId bias,
                        const Sizes& sizes) {
  check_sizes(sizes, "its result");
  const Shape ones(sizes.size(), 1);
  // Phases would spread a dilated kernel out, and would leave a depthwise one depthwise no more.
  const bool depthwise = forward.groups > 1 && c.shape(w)[0] == forward.groups;
  if (forward.dilations == ones && !depthwise) return by_phases(c, forward, y, w, bias, sizes);
  Conv unstrided = forward;
  unstrided.strides = ones;
  return by_phases(c, unstrided, with_zeros_inserted(c, y, forward.strides), w, bias, sizes);
}

ValueId conv_weight_gradient(Composer& c, const Conv& forward, ValueId x, ValueId dy, const Shape& weights) {
  const Shape outputs = spatial_sizes(c.shape(dy));
  Pad pad{.begin = {0, 0}, .end = {0, 0}};
  pad.begin.insert(pad.begin.end(), forward.pads_begin.begin(), forward.pads_begin.end());
  pad.end.insert(pad.end.end(), forward.pads_end.begin(), forward.pads_end.end());
  if (std::ranges::max(pad.begin) > 0 || std::ranges::max(pad.end) > 0) x = c.emit(pad, {x});
  // An axis at a time, C,N,spatial... becomes C*taps,N,outputs...: what each weight meets.
  ValueId patches = c.moved(x, 1, 0);
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    std::vector<ValueId> taps;
    for (int64_t tap = 0; tap < weights[i + 2]; ++tap)
      taps.push_back(c.slice(patches, i + 2, tap * forward.dilations[i], outputs[i], forward.strides[i]));
    Sizes merged = c.shape(taps[0]);
    merged[0] *= weights[i + 2];
    patches = c.reshape(c.stack(std::move(taps), 1), merged);
  }
  const int64_t depth = c.shape(dy)[0] * element_count(outputs), groups = forward.groups;
  const ValueId rows = c.reshape(c.moved(dy, 1, 0), {groups, weights[0] / groups, depth});
  const ValueId columns = c.reshape(patches, {groups, c.shape(patches)[0] / groups, depth});
  return c.reshape(c.matmul(rows, c.moved(columns, 2, 1)), weights);
}

}  // namespace ridgeline::importer
