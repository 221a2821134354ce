#pragma once

#include "base/shape.h"

namespace ridgeline {

/// 0, 1, 2 ...
Shape identity_order(size_t rank);
/// 0, 2, 3 ..., 1.
Shape channels_last_order(size_t rank);
/// The transpose that undoes `order`.
Shape inverse_order(const Shape& order);
template <SizeList S = Shape>
S without_ones(S shape);

/// The strides under which a tensor of shape `from` reads as its reshape to `to`. Nothing if that takes a
/// copy.
template <SizeList S = Shape>
std::optional<S> reshaped_strides(const S& from, const Like<S>& strides, const Like<S>& to);

}  // namespace ridgeline
