#include "base/strides.h"

#include <algorithm>
#include <numeric>

namespace ridgeline {

Shape identity_order(size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape channels_last_order(size_t rank) {
  Shape order = identity_order(rank);
  if (rank >= 3) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape inverse_order(const Shape& order) {
  Shape inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  if (element_count(from) == 0) return row_major_strides(to);
  // From the innermost dimension outwards, `to` takes its sizes out of evenly strided runs of `from`.
  Shape result(to.size());
  int64_t next = std::ssize(from) - 1;
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t i = to.size(); i-- > 0;) {
    for (; left % to[i] != 0; --next) {
      if (from[next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return std::nullopt;
      left *= from[next];
    }
    result[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return result;
}

}  // namespace ridgeline
