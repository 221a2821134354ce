#include "base/strides.h"

#include <algorithm>
#include <numeric>
#include "base/layout.h"
#include "base/size.h"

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

template <SizeList S>
S without_ones(S shape) {
  std::erase(shape, 1);
  return shape;
}

template <SizeList S>
std::optional<S> reshaped_strides(const S& from, const Like<S>& strides, const Like<S>& to) {
  if (element_count(from) == 0) return row_major_strides(to);
  // For when only a call can tell how the sizes divide.
  const auto unless_row_major = [&] {
    return is_row_major(from, {strides}) ? std::optional(row_major_strides(to)) : std::nullopt;
  };
  if (element_count(from) != element_count(to)) return unless_row_major();
  // From the innermost dimension outwards, `to` takes its sizes out of evenly strided runs of `from`.
  S result(to.size());
  int64_t next = std::ssize(from) - 1;
  typename S::value_type left = 1, stride = 1;
  for (size_t i = to.size(); i-- > 0;) {
    for (; left % to[i] != 0; --next) {
      if (next < 0) return unless_row_major();
      if (from[next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return unless_row_major();
      left *= from[next];
    }
    result[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return result;
}

template Shape without_ones(Shape);
template Sizes without_ones(Sizes);
template std::optional<Shape> reshaped_strides(const Shape&, const Shape&, const Shape&);
template std::optional<Sizes> reshaped_strides(const Sizes&, const Sizes&, const Sizes&);

}  // namespace ridgeline
