#pragma once

// Many short rows are turned, a band at a time, so that a vector holds an element of each.

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/routines.h"

namespace ridgeline::cpu {

inline constexpr int64_t short_row = 32, rows_in_band = 64;
using Band = std::array<float, short_row * rows_in_band>;

inline bool turns(Lines lines) { return lines.inner == 1 && lines.length <= short_row && lines.outer >= 16; }

/// Calls `body(columns, first, count)` for each band of the rows of `x` from `begin` to `end`. `columns` has
/// the `count` rows from `first` on, as floats.
void for_each_band(const void* x, DType type, int64_t length, int64_t begin, int64_t end, const auto& body) {
  alignas(64) Band columns;
  for (int64_t first = begin; first < end; first += rows_in_band) {
    const int64_t count = std::min(rows_in_band, end - first);
    element_routines().load(columns.data(), advanced(x, first * length, size_of(type)), type,
                            {length, count, 1, length});
    body(columns.data(), first, count);
  }
}

}  // namespace ridgeline::cpu
