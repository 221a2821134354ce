#pragma once

#include "base/size_limits.h"

namespace ridgeline {

inline constexpr int64_t oldest_opset = 7;
inline constexpr int64_t newest_opset = 29;

/// Of a model's nodes, and again once its loops and functions are unrolled.
inline constexpr size_t most_nodes = 1'000'000;
/// Of graphs within graphs.
inline constexpr int deepest_nesting = 24;
/// Of functions that call functions, with the graphs within them.
inline constexpr int deepest_calls = 64;
/// Of one run of a model whose shapes or branches depend on its inputs' values.
inline constexpr size_t most_stages = 10'000;

}  // namespace ridgeline
