// Operators that only rearrange elements.

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

ValueId reshape(Call& c) {
  const ValueId x = c.input(0);
  const Sizes from = c.shape(x), asked = c.size_list(1, "shape");
  const bool allow_zero = c.flag("allowzero");
  // A size that is computed from others stands for itself, even when it is 0.
  Sizes to = asked, open(asked.size(), 0);
  Size open_count;
  for (size_t i = 0; i < to.size(); ++i) {
    const bool may_be_special = asked[i].is_fixed() || asked[i].least() == -Size::limit;
    if (!may_be_special) continue;
    if (i < from.size() && !allow_zero) to[i] = choice_of(is_equal(asked[i], 0), from[i], asked[i]);
    open_count += open[i] = is_equal(asked[i], -1);
    to[i] = choice_of(open[i], 1, to[i]);
  }
  check_sizes(to, "its result");
  const Size others = element_count(to);
  for (size_t i = 0; i < to.size(); ++i) {
    if (open[i] != 0 && others != 0) to[i] = choice_of(open[i], element_count(from) / others, to[i]);
  }
  if (!assume_at_most(open_count, 1) ||
      !assume_equal(element_count(c.sizes().settled(to)), element_count(from))) {
    throw UserError(
        "it cannot give a {} tensor the shape [{}]. Check that the model was exported for these input "
        "shapes",
        shape_text(from), fmt::join(asked, ", "));
  }
  return c.reshape(x, to);
}

ValueId flatten(Call& c) {
  const ValueId x = c.input(0);
  const int64_t rank = c.rank(x);
  int64_t axis = c.integer("axis", 1);
  if (axis != rank) axis = checked_axis(axis, rank);
  return c.reshape(x, {count_between(c.shape(x), 0, axis), count_between(c.shape(x), axis, rank)});
}

ValueId squeeze(Call& c) {
  const ValueId x = c.input(0);
  Sizes shape = c.shape(x);
  Shape axes = checked_axes(c.attribute_then_input("axes", 13, 1).value_or(Shape()), c.rank(x));
  if (axes.empty()) {
    std::erase_if(shape, [](const Size& size) { return size >= 1 && size <= 1; });
    return c.reshape(x, shape);
  }
  for (const int64_t axis : axes) {
    if (!assume_equal(shape[axis], 1))
      throw UserError("axis {} of shape {} does not have size 1", axis, shape_text(shape));
  }
  std::ranges::sort(axes);
  return c.squeeze(x, axes);
}

ValueId unsqueeze(Call& c) {
  const ValueId x = c.input(0);
  const std::optional<Shape> given = c.attribute_then_input("axes", 13, 1);
  if (!given)
    throw UserError("it has no axes, which are an attribute before opset 13 and an input from then on");
  if (given->size() > most_dimensions) throw UserError("it adds over {} dimensions", most_dimensions);
  Shape axes = checked_axes(*given, c.rank(x) + std::ssize(*given));
  std::ranges::sort(axes);
  Sizes shape = c.shape(x);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return c.reshape(x, shape);
}

ValueId transpose(Call& c) {
  const ValueId x = c.input(0);
  Shape backwards = axis_range(0, c.rank(x));
  std::ranges::reverse(backwards);
  return c.transpose(x, checked_axes(c.find<Shape>("perm").value_or(backwards), c.rank(x)));
}

ValueId expand(Call& c) {
  const ValueId x = c.input(0);
  const Sizes asked = c.size_list(1, "shape", Call::any_count);
  // A number that is asked for is the result, whether a call makes an open size that number or 1.
  Sizes own = c.shape(x);
  for (size_t back = 1; back <= std::min(own.size(), asked.size()); ++back) {
    const Size& wanted = asked[asked.size() - back];
    if (Size& size = own[own.size() - back]; wanted.is_fixed() && wanted != 1 && is_equal(size, 1) != 0)
      size = 1;
  }
  const std::optional<Sizes> to = c.broadcast(own, asked);
  if (!to) throw UserError("shape {} does not broadcast with {}", shape_text(c.shape(x)), shape_text(asked));
  return c.expand(x, *to);
}

ValueId tile(Call& c) {
  const ValueId x = c.input(0);
  const Sizes shape = c.shape(x), repeats = c.size_list(1, "repeats", Call::any_count);
  check_length(repeats, shape.size(), "repeats");
  check_sizes(repeats, "its result");
  // Each repeated axis gets a new one before it, to broadcast along.
  Sizes spaced, repeated;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (repeats[i] != 1) spaced.push_back(1), repeated.push_back(repeats[i]);
    if (shape[i] != 1) spaced.push_back(shape[i]), repeated.push_back(shape[i]);
  }
  const ValueId copies = c.expand(c.reshape(x, spaced), repeated);
  Sizes result = shape;
  for (size_t i = 0; i < shape.size(); ++i) result[i] *= repeats[i];
  return c.reshape(copies, result);
}

ValueId concat(Call& c) {
  std::vector<ValueId> parts = c.inputs();
  const ValueId first = parts.front();
  // Exporters join empty tensors of any rank to others, as PyTorch allows.
  const auto is_empty = [&](ValueId part) { return element_count(c.shape(part)) == 0; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  const int64_t axis = checked_axis(c.required<int64_t>("axis"), c.rank(parts.front()));
  return c.cast(c.concat(parts, axis), c.type(first));
}

ValueId split(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(x));
  const Size total = c.shape(x)[axis];
  const auto count = static_cast<int64_t>(c.output_count());
  Sizes sizes = c.opset() < 13   ? Sizes(c.find<Shape>("split").value_or(Shape()))
                : c.has_input(1) ? c.size_list(1, "split", Call::any_count)
                                 : Sizes();
  if (sizes.empty()) {
    if (c.opset() >= 18) c.expect("num_outputs", count);
    sizes.assign(count, ceil_div(total, count));
    if (c.opset() >= 18) sizes.back() = total - sizes.front() * (count - 1);
  }
  check_length(sizes, count, "split");
  if (std::ranges::any_of(sizes, [&](const Size& size) { return !assume_at_most(0, size); }) ||
      !assume_equal(std::reduce(sizes.begin(), sizes.end()), total)) {
    throw UserError("it cannot split {} elements into parts of [{}]", total, fmt::join(sizes, ", "));
  }
  Size start = sizes.front();
  for (int64_t i = 1; i < count; start += sizes[i++]) {
    c.set_output(i, c.slice(x, axis, start, sizes[i]));
  }
  return c.slice(x, axis, 0, sizes.front());
}

/// `x` itself if `slice` takes all of it.
ValueId sliced(Call& c, ValueId x, const Slice& slice) {
  const bool whole =
      c.sizes().settled(slice.sizes) == c.shape(x) && std::ranges::count(slice.steps, 1) == c.rank(x);
  return whole ? x : c.emit(slice, {x});
}

ValueId slice(Call& c) {
  const ValueId x = c.input(0);
  const auto bounds = [&](std::string_view name, size_t index, int64_t typical) {
    return c.opset() < 10
               ? Sizes(c.required<Shape>(name))
               : c.size_list(index, name, {.least = -Size::limit, .most = Size::limit, .typical = typical});
  };
  const Sizes starts = bounds("starts", 1, 0), ends = bounds("ends", 2, Call::any_size.typical);
  const Shape axes = checked_axes(
      c.attribute_then_input("axes", 10, 3).value_or(axis_range(0, std::ssize(starts))), c.rank(x));
  const Shape steps = c.has_input(4) ? c.known_integers(4, "steps") : Shape(starts.size(), 1);
  check_length(ends, starts.size(), "ends");
  check_length(axes, starts.size(), "axes");
  check_length(steps, starts.size(), "steps");
  Slice slice{.starts = Shape(c.rank(x), 0), .steps = Shape(c.rank(x), 1), .sizes = c.shape(x)};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) throw UserError("its step along axis {} is 0", axes[i]);
    const Size size = slice.sizes[axes[i]];
    if (size == 0) continue;
    const int64_t longest = std::min(size.most(), most_elements),
                  step = std::clamp(steps[i], -longest, longest);
    const Size last = step > 0 ? size : size - 1;
    const auto place = [&](const Size& index, int64_t first) {
      if (index.is_fixed() && (index >= longest || index < -longest))
        return index > 0 ? last : min_of(first, last);
      return c.sizes().settled(clamp_of(choice_of(is_at_most(0, index), index, index + size), first, last));
    };
    const Size start = place(starts[i], 0), end = place(ends[i], step > 0 ? 0 : -1);
    const Size count = ceil_div(max_of(step > 0 ? end - start : start - end, 0), std::abs(step));
    slice.starts[axes[i]] = count != 0 ? start : count;
    slice.steps[axes[i]] = count.most() > 1 ? step : 1;
    slice.sizes[axes[i]] = count;
  }
  return sliced(c, x, slice);
}

ValueId pad_with_value(Call& c, ValueId x, Pad pad, ValueId value) {
  if (const std::optional<Constant> known = c.constant_of(value)) {
    pad.value = known->load().real_at(0);
    if (is_float(c.type(x)) || std::abs(pad.value) < 0x1p53) return c.emit(pad, {x});
  }
  // A value that arrives at run time, or that a double cannot hold, is selected in afterwards.
  pad.value = 0;
  const ValueId yes = c.scalar(1, DType::boolean);
  return c.apply(Fn::select, {c.emit(pad, {c.expand(yes, c.shape(x))}), c.emit(pad, {x}), value});
}

ValueId pad(Call& c) {
  ValueId x = c.input(0);
  const int64_t rank = c.rank(x);
  const Sizes pads = c.opset() < 11
                         ? Sizes(c.required<Shape>("pads"))
                         : c.size_list(1, "pads", {.least = -most_elements, .most = most_elements});
  const Shape axes = c.has_input(3) ? checked_axes(c.known_integers(3, "axes"), rank) : axis_range(0, rank);
  check_length(pads, 2 * axes.size(), "pads");
  Pad pad{.mode = static_cast<Pad::Mode>(c.choice("mode", {"constant", "edge", "reflect", "wrap"})),
          .begin = Shape(rank, 0),
          .end = Shape(rank, 0)};
  Slice crop{.starts = Shape(rank, 0), .steps = Shape(rank, 1), .sizes = c.shape(x)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const Size &before = pads[i], &after = pads[i + axes.size()], size = crop.sizes[axis];
    if (!assume_at_most(max_of(before, after), most_elements) ||
        !assume_at_most(-size, min_of(before, after)) || !assume_at_most(-size, before + after)) {
      throw UserError("pads of {} and {} do not fit axis {}, which has size {}", before, after, axis, size);
    }
    pad.begin[axis] = max_of(before, 0);
    pad.end[axis] = max_of(after, 0);
    crop.starts[axis] = -min_of(before, 0);
    crop.sizes[axis] += min_of(before, 0) + min_of(after, 0);
  }
  x = sliced(c, x, crop);
  const ValueId value = c.optional_input(2);
  if (c.opset() < 11) pad.value = c.real("value", 0);
  if (pad.begin == Shape(rank, 0) && pad.end == pad.begin) return x;
  if (pad.mode != Pad::Mode::constant || value == no_value || element_count(c.shape(value)) == 0) {
    return c.emit(pad, {x});
  }
  return pad_with_value(c, x, pad, c.scalar_input(2));
}

struct Blocks {
  ValueId x;
  Size batch, channels, height, width;
  int64_t size;
  /// Whether the place within a block varies more slowly than the channel.
  bool depth_first;
};

Blocks read_blocks(Call& c) {
  const ValueId x = c.input(0);
  const Sizes shape = c.shape(x);
  const auto size = c.required<int64_t>("blocksize");
  if (shape.size() != 4 || size < 1) {
    throw UserError("it needs an N,C,H,W input and a positive blocksize, but has {} and {}",
                    shape_text(shape), size);
  }
  check_size({size, size}, "its block");
  return {x, shape[0], shape[1], shape[2], shape[3], size, c.choice("mode", {"DCR", "CRD"}) == 0};
}

ValueId depth_to_space(Call& c) {
  const auto [x, batch, depth, height, width, size, depth_first] = read_blocks(c);
  const Size channels = depth / (size * size);
  const ValueId moved =
      depth_first
          ? c.transpose(c.reshape(x, {batch, size, size, channels, height, width}), {0, 3, 4, 1, 5, 2})
          : c.transpose(c.reshape(x, {batch, channels, size, size, height, width}), {0, 1, 4, 2, 5, 3});
  return c.reshape(moved, {batch, channels, height * size, width * size});
}

ValueId space_to_depth(Call& c) {
  const auto [x, batch, channels, height, width, size, depth_first] = read_blocks(c);
  const ValueId blocks = c.reshape(x, {batch, channels, height / size, size, width / size, size});
  const ValueId moved = c.transpose(blocks, depth_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4});
  return c.reshape(moved, {batch, channels * size * size, height / size, width / size});
}

constexpr Converter shape_table[] = {
    {"Concat", concat},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Pad", pad},
    {"Reshape", reshape},
    {"Slice", slice},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
};

}  // namespace

std::span<const Converter> shape_converters() { return shape_table; }

}  // namespace ridgeline::importer
