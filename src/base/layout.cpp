#include "base/layout.h"

#include <algorithm>
#include <numeric>
#include "base/size.h"

namespace ridgeline {

template <SizeList S>
BasicLayout<S> BasicLayout<S>::row_major(const S& shape) {
  return {row_major_strides(shape)};
}

template <SizeList S>
BasicLayout<S> BasicLayout<S>::channels_last(const S& shape) {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() >= 3) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return {strides_in_order(shape, order)};
}

template <SizeList S>
BasicLayout<S> BasicLayout<S>::blocked(const S& shape, int64_t block) {
  S split = shape;
  split[1] /= block;
  split.push_back(block);
  S strides = row_major_strides(split);
  strides.pop_back();
  return {strides, block};
}

template <SizeList S>
BasicSplitChannels<S> split_channels(const S& shape, const LayoutLike<S>& layout, int64_t block) {
  BasicSplitChannels<S> split{shape, layout.strides};
  const int64_t inner = shape[1] == 1 ? 1 : block;
  split.shape[1] /= inner;
  split.shape.push_back(inner);
  split.strides.push_back(layout.block != 0 ? typename S::value_type{1} : layout.strides[1]);
  if (layout.block == 0) split.strides[1] *= inner;
  return split;
}

template <SizeList S>
bool same_places(const S& shape, const LayoutLike<S>& a, const LayoutLike<S>& b) {
  if (const int64_t block = std::max(a.block, b.block); block != 0) {
    if (a.block != 0 && b.block != 0 && a.block != b.block) return false;
    const auto split = split_channels(shape, a, block);
    return same_places(split.shape, {split.strides}, {split_channels(shape, b, block).strides});
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && a.strides[i] != b.strides[i]) return element_count(shape) == 0;
  }
  return true;
}

template <SizeList S>
bool is_row_major(const S& shape, const LayoutLike<S>& layout) {
  return same_places(shape, layout, BasicLayout<S>::row_major(shape));
}

template <SizeList S>
bool is_channels_last(const S& shape, const LayoutLike<S>& layout) {
  return same_places(shape, layout, BasicLayout<S>::channels_last(shape));
}

template <SizeList S>
bool is_dense(const S& shape, const LayoutLike<S>& layout) {
  if (layout.block != 0) {
    const auto split = split_channels(shape, layout, layout.block);
    return is_dense(split.shape, {split.strides});
  }
  return same_places(shape, layout, {strides_in_order(shape, dimension_order(shape, layout))});
}

template <SizeList S>
std::optional<typename S::value_type> pixel_stride_of(const S& shape, const LayoutLike<S>& layout) {
  if (shape.size() < 3 || layout.block != 0) return std::nullopt;
  S wide = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis != 1 && shape[axis] != 1 && shape[axis] != 0) wide[1] = layout.strides[axis];
  }
  const bool fits =
      surely_at_most(shape[1], wide[1]) && same_places(shape, layout, BasicLayout<S>::channels_last(wide));
  return fits ? std::optional(wide[1]) : std::nullopt;
}

template <SizeList S>
Shape dimension_order(const S& shape, const LayoutLike<S>& layout) {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Shape moving = order;
  std::erase_if(moving, [&](int64_t axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(moving, std::greater<>(),
                           [&](int64_t axis) { return std::abs(generic(layout.strides[axis])); });
  auto next = moving.begin();
  for (int64_t& axis : order) {
    if (shape[axis] != 1) axis = *next++;
  }
  return order;
}

Reach reach_of(const Shape& shape, const Layout& layout) {
  if (element_count(shape) == 0) return {};
  if (layout.block != 0) {
    const SplitChannels split = split_channels(shape, layout, layout.block);
    return reach_of(split.shape, {split.strides});
  }
  Reach reach{0, 1};
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t distance = (shape[i] - 1) * layout.strides[i];
    (distance < 0 ? reach.begin : reach.end) += distance;
  }
  return reach;
}

#define RIDGELINE_LAYOUT_FUNCTIONS(S)                                                     \
  template struct BasicLayout<S>;                                                         \
  template bool same_places(const S&, const BasicLayout<S>&, const BasicLayout<S>&);      \
  template bool is_row_major(const S&, const BasicLayout<S>&);                            \
  template bool is_channels_last(const S&, const BasicLayout<S>&);                        \
  template bool is_dense(const S&, const BasicLayout<S>&);                                \
  template std::optional<S::value_type> pixel_stride_of(const S&, const BasicLayout<S>&); \
  template Shape dimension_order(const S&, const BasicLayout<S>&);                        \
  template BasicSplitChannels<S> split_channels(const S&, const BasicLayout<S>&, int64_t);
RIDGELINE_LAYOUT_FUNCTIONS(Shape)
RIDGELINE_LAYOUT_FUNCTIONS(Sizes)

}  // namespace ridgeline
