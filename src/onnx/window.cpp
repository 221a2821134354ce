#include "onnx/window.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace ridgeline::importer {
namespace {

/// Of a stride, a dilation, a pad or a window's side, so that products of two cannot overflow.
constexpr int64_t largest_setting = int64_t{1} << 24;

}  // namespace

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

Window sliding_window(Call& c, ValueId& x, const Shape& kernel, std::optional<double> fill) {
  Window window = read_window(c, kernel);
  const Sizes sizes = spatial_sizes(c.shape(x));
  Pad open{.begin = Sizes(c.rank(x), 0), .end = Sizes(c.rank(x), 0), .value = fill.value_or(0)};
  for (size_t i = 0; window.pads_to_same() && i < sizes.size(); ++i) {
    const Size covered = (ceil_div(sizes[i], window.strides[i]) - 1) * window.strides[i] + window.reach(i);
    const Size total = max_of(covered - sizes[i], 0);
    if (total.is_fixed() || !fill) {
      window.share_padding(i, total);
      continue;
    }
    open.begin[i + 2] = (total + (window.auto_pad == AutoPad::same_upper ? 0 : 1)) / 2;
    open.end[i + 2] = total - open.begin[i + 2];
  }
  if (!open.begin.is_fixed() || !open.end.is_fixed()) x = c.emit(open, {x});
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

std::vector<ValueId> tap_coordinates(Call& c, const Window& window, const Sizes& outputs) {
  const int64_t rank = std::ssize(outputs);
  Sizes all = window.kernel;
  all.insert(all.end(), outputs.begin(), outputs.end());
  std::vector<ValueId> coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    const ValueId taps = c.along(c.scaled(c.iota(window.kernel[i]), window.dilations[i]), i, 2 * rank);
    const ValueId starts = c.shifted(c.scaled(c.iota(outputs[i]), window.strides[i]), -window.begin[i]);
    const ValueId each = c.expand(c.add(taps, c.along(starts, rank + i, 2 * rank)), all);
    coordinates.push_back(c.reshape(each, {element_count(window.kernel), element_count(outputs)}));
  }
  return coordinates;
}

ValueId tap_places(Call& c, const std::vector<ValueId>& coordinates, const Sizes& sizes,
                   const Sizes& strides) {
  ValueId place = c.scalar(0, DType::i64), inside = c.scalar(1, DType::boolean);
  for (size_t i = 0; i < sizes.size(); ++i) {
    place = c.add(place, c.scaled(coordinates[i], strides[i]));
    inside = c.both(inside, c.between(coordinates[i], 0, sizes[i] - 1));
  }
  return c.select(inside, place, c.scalar(element_count(sizes), place));
}

}  // namespace ridgeline::importer
