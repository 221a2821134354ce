#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// Sizes, strides or axes: one number for each dimension.
using Shape = std::vector<int64_t>;
/// The same, where they may hold symbols. See base/size.h.
struct Sizes;

/// The functions of shapes, strides and layouts serve both.
template <class S>
concept SizeList = std::same_as<S, Shape> || std::same_as<S, Sizes>;
/// An argument that is converted to the list that another one is.
template <class S>
using Like = std::type_identity_t<S>;

constexpr int64_t generic(int64_t size) { return size; }
constexpr bool is_fixed(int64_t /*size*/) { return true; }

template <SizeList S = Shape>
S::value_type element_count(const S& shape);
/// "1x3x224x224", or "scalar".
template <SizeList S = Shape>
std::string shape_text(const S& shape);
template <SizeList S = Shape>
S row_major_strides(const S& shape);
/// Dense strides with the dimensions nested as `order` lists them, outermost first.
template <SizeList S = Shape>
S strides_in_order(const S& shape, const Shape& order);
/// Element i of the result is `values[order[i]]`.
template <SizeList S = Shape>
S permuted(const S& values, const Shape& order);
/// `shape` with ones in front, up to `rank` dimensions.
template <SizeList S = Shape>
S with_rank(S shape, size_t rank);
/// NumPy's broadcast of two shapes, or nothing unless they are sure to fit.
template <SizeList S = Shape>
std::optional<S> broadcast_shapes(const S& a, const Like<S>& b);
/// The strides that read a tensor as if it had been broadcast to `target`.
template <SizeList S = Shape>
S broadcast_strides(const S& shape, const Like<S>& strides, const Like<S>& target);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace ridgeline
