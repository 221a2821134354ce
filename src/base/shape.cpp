#include "base/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include "base/size.h"

namespace ridgeline {

template <SizeList S>
S::value_type element_count(const S& shape) {
  return std::accumulate(shape.begin(), shape.end(), typename S::value_type{1}, std::multiplies<>());
}

template <SizeList S>
std::string shape_text(const S& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

template <SizeList S>
S row_major_strides(const S& shape) {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return strides_in_order(shape, order);
}

template <SizeList S>
S strides_in_order(const S& shape, const Shape& order) {
  S strides(shape.size());
  typename S::value_type stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    if (shape[order[i]] != 0) stride *= shape[order[i]];
  }
  return strides;
}

template <SizeList S>
S permuted(const S& values, const Shape& order) {
  S result;
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

template <SizeList S>
S with_rank(S shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

template <SizeList S>
std::optional<S> broadcast_shapes(const S& a, const Like<S>& b) {
  S result = a.size() >= b.size() ? a : b;
  const S& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    auto& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      return std::nullopt;
    }
  }
  return result;
}

template <SizeList S>
S broadcast_strides(const S& shape, const Like<S>& strides, const Like<S>& target) {
  S result(target.size(), 0);
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = target.size() - shape.size() + i;
    if (shape[i] != 1) result[axis] = strides[i];
    // Only a call can tell whether this one repeats.
    if constexpr (std::same_as<S, Sizes>) {
      if (shape[i] != target[axis]) result[axis] = choice_of(is_equal(shape[i], 1), 0, strides[i]);
    }
  }
  return result;
}

#define RIDGELINE_SHAPE_FUNCTIONS(S)                              \
  template S::value_type element_count(const S&);                 \
  template std::string shape_text(const S&);                      \
  template S row_major_strides(const S&);                         \
  template S strides_in_order(const S&, const Shape&);            \
  template S permuted(const S&, const Shape&);                    \
  template S with_rank(S, size_t);                                \
  template std::optional<S> broadcast_shapes(const S&, const S&); \
  template S broadcast_strides(const S&, const S&, const S&);
RIDGELINE_SHAPE_FUNCTIONS(Shape)
RIDGELINE_SHAPE_FUNCTIONS(Sizes)

}  // namespace ridgeline
