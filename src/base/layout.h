#pragma once

#include <optional>

#include "base/shape.h"

namespace ridgeline {

/// Where a tensor's elements lie, in elements from its first.
struct Layout {
  /// One for each dimension. The stride of a dimension of size 1 means nothing.
  Shape strides;
  /// If not 0, channels (dimension 1) lie in innermost groups of this many, as in oneDNN's nChw16c:
  /// channel c is at (c / block) * strides[1] + c % block. The block always divides the channels.
  int64_t block = 0;

  static Layout row_major(const Shape& shape);
  /// N, spatial..., C. A shape of rank under 3 is row-major.
  static Layout channels_last(const Shape& shape);
  /// N, C / block, spatial..., block.
  static Layout blocked(const Shape& shape, int64_t block);

  bool operator==(const Layout&) const = default;
};

/// Whether `a` and `b` put every element of `shape` at the same place.
bool same_places(const Shape& shape, const Layout& a, const Layout& b);
bool is_row_major(const Shape& shape, const Layout& layout);
bool is_channels_last(const Shape& shape, const Layout& layout);
/// Whether the elements fill a run of memory that starts at the first, in any order.
bool is_dense(const Shape& shape, const Layout& layout);
/// The distance between an image's pixels, if it has its channels last or is some channels of one that has.
std::optional<int64_t> pixel_stride_of(const Shape& shape, const Layout& layout);
/// The dimensions from the largest stride to the smallest. Those of size 1 keep their row-major place.
Shape dimension_order(const Shape& shape, const Layout& layout);

/// The lowest offset of an element, and one past the highest.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};
Reach reach_of(const Shape& shape, const Layout& layout);

/// A tensor with its channels split in two, as N, C / block, spatial..., block, so that plain strides
/// describe it. `layout` is blocked by `block` or is not blocked. A lone channel stays 1 in both, to
/// broadcast.
struct SplitChannels {
  Shape shape;
  Shape strides;
};
SplitChannels split_channels(const Shape& shape, const Layout& layout, int64_t block);

}  // namespace ridgeline
