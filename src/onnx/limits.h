#pragma once

#include <string_view>

#include "base/shape.h"

namespace ridgeline {

inline constexpr int64_t oldest_opset = 7;
inline constexpr int64_t newest_opset = 29;

/// Far past any device's memory, and small enough that sums of sizes, and sizes in bytes, cannot overflow.
inline constexpr int64_t most_elements = int64_t{1} << 36;
inline constexpr size_t most_dimensions = 32;
/// Of a model's nodes, and again once its loops and functions are unrolled.
inline constexpr size_t most_nodes = 1'000'000;
/// Of graphs within graphs.
inline constexpr int deepest_nesting = 24;
/// Of one run of a model whose shapes or branches depend on its inputs' values.
inline constexpr size_t most_stages = 10'000;

/// A UserError about `what` if `shape`, which came from a file, has a negative size or is past the limits.
void check_size(const Shape& shape, std::string_view what);

}  // namespace ridgeline
