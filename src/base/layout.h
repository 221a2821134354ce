#pragma once

#include <optional>

#include "base/shape.h"

namespace ridgeline {

/// Where a tensor's elements lie, in elements from its first.
template <SizeList S>
struct BasicLayout {
  /// One for each dimension. The stride of a dimension of size 1 means nothing.
  S strides;
  /// If not 0, channels (dimension 1) lie in innermost groups of this many, as in oneDNN's nChw16c:
  /// channel c is at (c / block) * strides[1] + c % block. The block always divides the channels.
  int64_t block = 0;

  static BasicLayout row_major(const S& shape);
  /// N, spatial..., C. A shape of rank under 3 is row-major.
  static BasicLayout channels_last(const S& shape);
  /// N, C / block, spatial..., block.
  static BasicLayout blocked(const S& shape, int64_t block);

  bool operator==(const BasicLayout&) const = default;
};
using Layout = BasicLayout<Shape>;
template <class S>
using LayoutLike = Like<BasicLayout<S>>;

/// Whether `a` and `b` put every element of `shape` at the same place.
template <SizeList S = Shape>
bool same_places(const S& shape, const LayoutLike<S>& a, const LayoutLike<S>& b);
template <SizeList S = Shape>
bool is_row_major(const S& shape, const LayoutLike<S>& layout);
template <SizeList S = Shape>
bool is_channels_last(const S& shape, const LayoutLike<S>& layout);
/// Whether the elements fill a run of memory that starts at the first, in any order.
template <SizeList S = Shape>
bool is_dense(const S& shape, const LayoutLike<S>& layout);
/// The distance between an image's pixels, if it has its channels last or is some channels of one that has.
template <SizeList S = Shape>
std::optional<typename S::value_type> pixel_stride_of(const S& shape, const LayoutLike<S>& layout);
/// The dimensions from the largest stride to the smallest. Those of size 1 keep their row-major place.
template <SizeList S = Shape>
Shape dimension_order(const S& shape, const LayoutLike<S>& layout);

/// The lowest offset of an element, and one past the highest.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};
Reach reach_of(const Shape& shape, const Layout& layout);

/// A tensor with its channels split in two, as N, C / block, spatial..., block, so that plain strides
/// describe it. `layout` is blocked by `block` or is not blocked. A lone channel stays 1 in both, to
/// broadcast.
template <SizeList S>
struct BasicSplitChannels {
  S shape;
  S strides;
};
using SplitChannels = BasicSplitChannels<Shape>;
template <SizeList S = Shape>
BasicSplitChannels<S> split_channels(const S& shape, const LayoutLike<S>& layout, int64_t block);

}  // namespace ridgeline
