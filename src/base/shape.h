#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// Sizes, strides or axes: one number for each dimension.
using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
/// "1x3x224x224", or "scalar".
std::string shape_text(const Shape& shape);
Shape row_major_strides(const Shape& shape);
/// Dense strides with the dimensions nested as `order` lists them, outermost first.
Shape strides_in_order(const Shape& shape, const Shape& order);
/// Element i of the result is `values[order[i]]`.
Shape permuted(const Shape& values, const Shape& order);
/// `shape` with ones in front, up to `rank` dimensions.
Shape with_rank(Shape shape, size_t rank);
/// NumPy's broadcast of two shapes, or nothing if they do not fit.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
/// The strides that read a tensor as if it had been broadcast to `target`.
Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace ridgeline
