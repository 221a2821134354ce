#include "base/layout.h"

#include <algorithm>
#include <numeric>

namespace ridgeline {

Layout Layout::row_major(const Shape& shape) { return {row_major_strides(shape)}; }

Layout Layout::channels_last(const Shape& shape) {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() >= 3) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return {strides_in_order(shape, order)};
}

Layout Layout::blocked(const Shape& shape, int64_t block) {
  Shape split = shape;
  split[1] /= block;
  split.push_back(block);
  Shape strides = row_major_strides(split);
  strides.pop_back();
  return {strides, block};
}

SplitChannels split_channels(const Shape& shape, const Layout& layout, int64_t block) {
  SplitChannels split{shape, layout.strides};
  const int64_t inner = shape[1] == 1 ? 1 : block;
  split.shape[1] /= inner;
  split.shape.push_back(inner);
  split.strides.push_back(layout.block != 0 ? 1 : layout.strides[1]);
  if (layout.block == 0) split.strides[1] *= inner;
  return split;
}

bool same_places(const Shape& shape, const Layout& a, const Layout& b) {
  if (const int64_t block = std::max(a.block, b.block); block != 0) {
    if (a.block != 0 && b.block != 0 && a.block != b.block) return false;
    const SplitChannels split = split_channels(shape, a, block);
    return same_places(split.shape, {split.strides}, {split_channels(shape, b, block).strides});
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && a.strides[i] != b.strides[i]) return element_count(shape) == 0;
  }
  return true;
}

bool is_row_major(const Shape& shape, const Layout& layout) {
  return same_places(shape, layout, Layout::row_major(shape));
}

bool is_channels_last(const Shape& shape, const Layout& layout) {
  return same_places(shape, layout, Layout::channels_last(shape));
}

bool is_dense(const Shape& shape, const Layout& layout) {
  if (layout.block != 0) {
    const SplitChannels split = split_channels(shape, layout, layout.block);
    return is_dense(split.shape, {split.strides});
  }
  return same_places(shape, layout, {strides_in_order(shape, dimension_order(shape, layout))});
}

std::optional<int64_t> pixel_stride_of(const Shape& shape, const Layout& layout) {
  if (shape.size() < 3 || layout.block != 0) return std::nullopt;
  Shape wide = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis != 1 && shape[axis] > 1) wide[1] = layout.strides[axis];
  }
  const bool fits = wide[1] >= shape[1] && same_places(shape, layout, Layout::channels_last(wide));
  return fits ? std::optional(wide[1]) : std::nullopt;
}

Shape dimension_order(const Shape& shape, const Layout& layout) {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Shape moving = order;
  std::erase_if(moving, [&](int64_t axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(moving, std::greater<>(),
                           [&](int64_t axis) { return std::abs(layout.strides[axis]); });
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

}  // namespace ridgeline
