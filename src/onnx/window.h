#pragma once

#include "onnx/call.h"

// The sliding window of a convolution or pool.

namespace ridgeline::importer {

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

/// An attribute with `length` entries, each `least` or more. That is also the default.
Shape settings(Call& c, std::string_view name, size_t length, int64_t least);
template <SizeList S>
S spatial_sizes(const S& shape) {
  return {shape.begin() + 2, shape.end()};
}
/// The sides of the weights `w`, which convolve `x`.
Shape kernel_of(Call& c, ValueId x, ValueId w);

/// Leaves the SAME modes of auto_pad for the caller to resolve.
Window read_window(Call& c, const Shape& kernel);
/// Resolves them. Where the pads would follow an open size, it pads `x` with `fill` instead, if that is
/// given.
Window sliding_window(Call& c, ValueId& x, const Shape& kernel, std::optional<double> fill = std::nullopt);

/// For each axis, an i64 matrix of the coordinate that each tap of the window has for each of the `outputs`.
std::vector<ValueId> tap_coordinates(Call& c, const Window& window, const Sizes& outputs);
/// Those coordinates as places in an image of `sizes` and `strides`. One outside it has the number of its
/// pixels.
ValueId tap_places(Call& c, const std::vector<ValueId>& coordinates, const Sizes& sizes,
                   const Sizes& strides);

}  // namespace ridgeline::importer
