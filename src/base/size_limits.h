#pragma once

#include <string_view>

#include "base/shape.h"

namespace ridgeline {

/// Far past any device's memory, and small enough that sums of sizes, and sizes in bytes, cannot overflow.
inline constexpr int64_t most_elements = int64_t{1} << 36;
inline constexpr size_t most_dimensions = 32;

/// A UserError about `what` if `shape`, which came from a file, has a negative size or is past the limits.
void check_size(const Shape& shape, std::string_view what);

}  // namespace ridgeline
